"""The two ways in which a webhook meets its own output. All are dry runs, so that a pod can keep its name."""

from podconform.cluster.waiting import expect
from podconform.core.errors import Inconclusive, Unsupported
from podconform.core.objects import Json, merge_values, name_of
from podconform.core.pods.changes import Change, Kind
from podconform.core.pods.diff import diff_pods
from podconform.core.pods.ownership import unowned
from podconform.core.pods.schema import SERVER_METADATA
from podconform.core.pods.stamps import without_stamps
from podconform.harness.admission import Admission, AdmissionResult
from podconform.harness.coexistence.neighbour import Action, asking_for
from podconform.harness.examples import with_overlay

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
