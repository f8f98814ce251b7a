import pytest

from podconform import Environment, Findings
from podconform.checks.other_requests.objects import ObjectRequests
from podconform.checks.other_requests.pods import PodRequests
from podconform.checks.other_requests.requests import OtherRequests
from podconform.deploy.subject import Subject
from podconform.pods.workloads import OTHER_RESOURCES, WORKLOADS


@pytest.fixture
def other_requests(environment: Environment, subject: Subject, findings: Findings) -> OtherRequests:
    return OtherRequests(environment, subject, findings)


def test_pod_updates(other_requests: OtherRequests) -> None:
    """A valid update of a pod, even of one that is older than the webhook, MUST succeed and damage nothing."""
    PodRequests(other_requests).update()

    other_requests.conclude("update of a pod")


def test_deletes(other_requests: OtherRequests) -> None:
    """A delete, whose review has no object, MUST succeed, or be denied on purpose."""
    PodRequests(other_requests).delete()
    ObjectRequests(other_requests).delete()

    other_requests.conclude("delete")


def test_subresources(other_requests: OtherRequests) -> None:
    """A request to a subresource, such as a pod's status, binding or exec, MUST succeed, or be denied on purpose."""
    PodRequests(other_requests).use_subresources()
    ObjectRequests(other_requests).use_subresources()

    other_requests.conclude("request to a subresource")


def test_debug_containers(other_requests: OtherRequests) -> None:
    """Two debug containers, one after the other, MUST each be admitted intact, and SHOULD be treated alike."""
    PodRequests(other_requests).debug()

    other_requests.conclude("new debug container")


def test_workload_templates(other_requests: OtherRequests) -> None:
    """A new or updated workload MUST be admitted with any valid field, and its template be kept as a pod is."""
    objects = ObjectRequests(other_requests)

    objects.write(WORKLOADS)
    objects.sweep_templates()

    other_requests.conclude("new or updated workload")
    objects.expect_enough()


def test_other_objects(other_requests: OtherRequests) -> None:
    """A new or updated ConfigMap, Secret, Service, ServiceAccount or claim MUST be admitted, and lose nothing."""
    objects = ObjectRequests(other_requests)

    objects.write(OTHER_RESOURCES)
    objects.note_untried()

    other_requests.conclude("ConfigMap, Secret, Service, ServiceAccount or claim")
