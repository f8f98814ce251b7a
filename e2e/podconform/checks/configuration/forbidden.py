"""Finds the requests that a release's pods made and its RBAC does not allow."""

import re
from dataclasses import dataclass

from podconform import (
    CONTROL_MANAGER,
    Admission,
    Capability,
    Inconclusive,
    Json,
    Timeout,
    dig,
    eventually,
    expect,
    name_of,
    with_overlay,
)
from podconform.common.text import one_line
from podconform.deploy.logs import logs_of
from podconform.kube.api import Api
from podconform.review.practices import service_account_groups

_REFUSAL = re.compile(r"\bis forbidden\b|\b403\W{1,12}(?:reason\W{1,4})?forbidden\b", re.IGNORECASE)
_REQUEST = re.compile(
    r'(?: "(?P<name>[^" ]+)")? is forbidden: User "system:serviceaccount:(?P<home>[^":]+):(?P<account>[^"]+)" '
    r'cannot (?P<verb>\w+) resource "(?P<resource>[^"/]+)/?(?P<subresource>[^"]*)" in API group "(?P<group>[^"]*)"'
    r'(?: in the namespace "(?P<namespace>[^"]+)")?'
)

_MOST_PER_CONTAINER = 10
_OF_A_SCHEDULER = (
    {"verb": "create", "resource": "pods", "subresource": "binding"},
    {"verb": "list", "resource": "nodes"},
)
_PLACEMENT = ("nodeName", "nodeSelector", "affinity", "schedulingGates")


@dataclass(frozen=True)
class Refusal:
    text: str
    access: Json | None  # the spec of a SubjectAccessReview that asks the same again, if the line says enough


def refusals_in(log: str) -> list[Refusal]:
    """Each refused request once, however often it was retried."""
    found = (_refusal(line.replace('\\"', '"')) for line in log.splitlines() if _REFUSAL.search(line))
    return list({refusal.text: refusal for refusal in found}.values())


def _refusal(line: str) -> Refusal:
    if not (request := _REQUEST.search(line)):
        return Refusal(line, None)
    attributes = request.groupdict("")
    home, account = attributes.pop("home"), attributes.pop("account")
    access = {
        "user": f"system:serviceaccount:{home}:{account}",
        "groups": service_account_groups(home),
        "resourceAttributes": attributes,
    }
    return Refusal(request[0].partition("is forbidden: ")[2], access)


def pod_for_the_scheduler(admission: Admission, pod: Json) -> Json:
    """Has the pod mutated, and returns a twin that bypassed the webhook and took only its choice of scheduler.

    The mutated pod may ask for a node or a scheduler that this cluster lacks, which is no matter of RBAC.
    """
    trigger = admission.environment.target.trigger
    trigger = admission.sandbox.with_real_owners(trigger)
    mutated = admission.expect_mutated(admission.submit(with_overlay(pod, trigger))).stored
    twin = with_overlay(pod, trigger)
    spec = {key: value for key, value in twin["spec"].items() if key not in _PLACEMENT}
    scheduler = mutated["spec"]["schedulerName"] if _may_schedule(admission) else "default-scheduler"
    twin["spec"] = spec | {"schedulerName": scheduler}
    return admission.sandbox.create(twin, manager=CONTROL_MANAGER)


def forbidden_errors(admission: Admission, *, until_scheduled: Json) -> list[str]:
    """A ready pod may have asked for nothing yet. To bind a pod and say so, a scheduler uses all that it needs."""
    cluster, api, sandbox = admission.environment.cluster, admission.environment.api, admission.sandbox

    def settled() -> list[str] | None:
        is_bound = dig(sandbox.refresh(until_scheduled), "spec", "nodeName")
        events = api.list("Event", sandbox.namespace, fields=f"involvedObject.name={name_of(until_scheduled)}")
        errors = _logged(admission)  # read last, so that the logs are no older than the proof
        is_reported = any(event.get("reason") == "Scheduled" for event in events)
        scheduler = until_scheduled["spec"]["schedulerName"]
        expect(errors or (is_bound and is_reported), f"{scheduler} has not {'reported' if is_bound else 'bound'} it")
        return errors or None

    errors = eventually(f"{name_of(until_scheduled)} to be scheduled", settled, timeout=Timeout.NEW_LEADER)
    if not errors and Capability.DISPOSABLE not in cluster.capabilities and not any(_logs(admission).values()):
        raise Inconclusive("this cluster shows no log of the release's pods")
    return errors or []


def _may_schedule(admission: Admission) -> bool:
    """Whether the release could hold a scheduler. One with neither right complains as soon as it starts."""
    accounts = {(pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]) for pod in admission.release.pods()}
    return any(
        _is_allowed(
            admission.environment.api, {"user": f"system:serviceaccount:{home}:{name}", "resourceAttributes": right}
        )
        for home, name in accounts
        for right in _OF_A_SCHEDULER
    )


def _logged(admission: Admission) -> list[str]:
    errors = []
    for source, log in _logs(admission).items():
        refusals = [refusal for refusal in refusals_in(log) if _stands(admission.environment.api, refusal)]
        errors += [f"  {source}: {one_line(refusal.text)}" for refusal in refusals[:_MOST_PER_CONTAINER]]
    return errors


def _logs(admission: Admission) -> dict[str, str]:
    return logs_of(admission.environment.cluster, admission.release.pods())


def _stands(api: Api, refusal: Refusal) -> bool:
    """Just after an install, or its own restart, the API server refuses what a role that it has yet to read allows."""
    return refusal.access is None or not _is_allowed(api, refusal.access)


def _is_allowed(api: Api, access: Json) -> bool:
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": access}
    return bool(api.create(review)["status"]["allowed"])
