"""A webhook meets its own output, or containers that came after its first turn.

All are dry runs, so that a pod can keep its name.
"""

from podconform.checks.coexistence.neighbour import NAME, Action, additions_for, asking_for
from podconform.common.errors import Inconclusive, Unsupported
from podconform.common.objects import Json, merge_values, name_of
from podconform.common.waiting import expect
from podconform.deploy.examples import with_overlay
from podconform.engine.admission import Admission, AdmissionResult
from podconform.pods.changes import Change, Kind, changes_to, lacking
from podconform.pods.diff import diff_pods
from podconform.pods.merge import merge_pods
from podconform.pods.ownership import unowned
from podconform.pods.schema import SERVER_METADATA
from podconform.pods.variation import without_stamps

# Else the API server mounts a token in an injected container, and reinvokes the webhook even with no neighbour.
NO_TOKEN = {"spec": {"automountServiceAccountToken": False}}


def changes_on_reinvocation(admission: Admission, pod: Json) -> list[Change]:
    """With the neighbour after the target: how a pod that it annotates differs from one that it leaves."""
    webhooks = admission.release.webhooks()
    if not any(webhook["reinvocationPolicy"] == "IfNeeded" for webhook in webhooks):
        raise Unsupported("the webhook's reinvocationPolicy is Never")
    changes = []
    for part in admission.environment.target.mutated_pods:
        triggering = with_overlay(merge_values(pod, NO_TOKEN), part)
        # In this order, a clock that ticks between the first two has also ticked between the first and the last.
        once, twice, once_more = (
            admission.expect_mutated(admission.submit(asking_for(action, triggering), dry_run=True))
            for action in (Action.NOTHING, Action.ANNOTATION, Action.NOTHING)
        )
        if twice.calls.made == once.calls.made > 1:
            raise Inconclusive("the webhook is reinvoked even with no neighbour, so no pod shows a single call")
        expect(twice.calls.made > once.calls.made, f"{admission.webhook} was not reinvoked: {twice.calls}")
        neighbours = {change.path for change in diff_pods(once.control, twice.control)}
        found = [change for change in diff_pods(once.stored, twice.stored) if change.path not in neighbours]
        changes += without_stamps(found, diff_pods(once.stored, once_more.stored))
    return changes


def changes_when_sent_again(admission: Admission, pod: Json) -> list[Change]:
    """What the webhook changes in its own output, but for a time or an id that it owns and writes anew on each call."""
    changes = []
    for part, again in zip(admission.environment.target.mutated_pods, sent_again(admission, pod), strict=True):
        if again.changes:
            same = merge_values(with_overlay(pod, part), {"metadata": {"name": name_of(again.stored)}})
            anew = diff_pods(again.control, admission.submit(same, dry_run=True).stored)
            stamps = [change for change in anew if change.kind == Kind.CHANGED and not unowned([change], again.owns)]
            changes += without_stamps(again.changes, stamps)
    return changes


def sent_again(admission: Admission, pod: Json) -> list[AdmissionResult]:
    """For each trigger, what becomes of the mutated pod. The webhook may exclude such pods, but not fail on them."""
    results = []
    for part in admission.environment.target.mutated_pods:
        output = admission.expect_mutated(admission.submit(with_overlay(pod, part), dry_run=True)).stored
        metadata = {key: value for key, value in output["metadata"].items() if key not in SERVER_METADATA}
        again = admission.submit(pod | {"metadata": metadata, "spec": output["spec"]}, dry_run=True)
        if again.calls.made:
            admission.expect_answered(again.calls)
        results.append(again)
    return results


def what_late_containers_lack(admission: Admission, pod: Json) -> list[Change]:
    """With the neighbour after the target: what its containers get only if the pod itself declares them."""
    if not any(webhook["reinvocationPolicy"] == "IfNeeded" for webhook in admission.release.webhooks()):
        raise Unsupported("the webhook's reinvocationPolicy is Never")
    spec = additions_for(Action.SIDECAR)["spec"]
    paths = [f"spec.{key}[{item['name']}]" for key in ("containers", "initContainers") for item in spec[key]]
    missing = []
    for part in admission.environment.target.mutated_pods:
        triggering = with_overlay(merge_values(pod, NO_TOKEN), part)
        declared, late = (
            admission.expect_mutated(admission.submit(sent, dry_run=True))
            for sent in (merge_pods(triggering, {"spec": spec}), asking_for(Action.SIDECAR, triggering))
        )
        if not any(container["name"].startswith(NAME) for container in late.control["spec"]["containers"]):
            raise Inconclusive("the second webhook missed the control pod")
        for path in paths:
            missing += lacking(changes_to(path, declared.changes), changes_to(path, late.changes))
    return missing
