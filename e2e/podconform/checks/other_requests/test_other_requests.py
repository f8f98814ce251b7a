from podconform import Environment, Findings
from podconform.checks.other_requests.objects import ObjectRequests
from podconform.checks.other_requests.pods import PodRequests
from podconform.checks.other_requests.requests import OtherRequests
from podconform.deploy.subject import Subject
from podconform.pods.workloads import OTHER_RESOURCES, WORKLOADS


def test_pod_updates(environment: Environment, subject: Subject, findings: Findings) -> None:
    """A valid update of a pod, even of one that is older than the webhook, MUST succeed and damage nothing."""
    requests = OtherRequests(environment, subject, findings)
    PodRequests(requests).update()

    requests.conclude("update of a pod")


def test_deletes(environment: Environment, subject: Subject, findings: Findings) -> None:
    """A delete, whose review has no object, MUST succeed, or be denied on purpose."""
    requests = OtherRequests(environment, subject, findings)
    PodRequests(requests).delete()
    ObjectRequests(requests).delete()

    requests.conclude("delete")


def test_subresources(environment: Environment, subject: Subject, findings: Findings) -> None:
    """A request to a subresource, such as a pod's status, binding or exec, MUST succeed, or be denied on purpose."""
    requests = OtherRequests(environment, subject, findings)
    PodRequests(requests).use_subresources()
    ObjectRequests(requests).use_subresources()

    requests.conclude("request to a subresource")


def test_debug_containers(environment: Environment, subject: Subject, findings: Findings) -> None:
    """Two debug containers, one after the other, MUST each be admitted intact, and SHOULD be treated alike."""
    requests = OtherRequests(environment, subject, findings)
    PodRequests(requests).debug()

    requests.conclude("new debug container")


def test_workload_templates(environment: Environment, subject: Subject, findings: Findings) -> None:
    """A new or updated workload MUST be admitted with any valid field, and its template be kept as a pod is."""
    requests = OtherRequests(environment, subject, findings)
    objects = ObjectRequests(requests)

    objects.write(WORKLOADS)
    objects.sweep_templates()

    requests.conclude("new or updated workload")
    objects.expect_enough()
    if not subject.for_new_pods() and (missed := objects.kinds_never_seen()):
        findings.warn(f"its rules match no new pod, so it misses bare pods, and those of a {', '.join(missed)}")


def test_other_objects(environment: Environment, subject: Subject, findings: Findings) -> None:
    """A new or updated ConfigMap, Secret, Service, ServiceAccount or claim MUST be admitted, and lose nothing."""
    requests = OtherRequests(environment, subject, findings)
    objects = ObjectRequests(requests)

    objects.write(OTHER_RESOURCES)
    objects.note_untried()

    requests.conclude("ConfigMap, Secret, Service, ServiceAccount or claim")
