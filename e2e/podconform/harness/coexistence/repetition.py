"""The two ways in which a webhook meets its own output. All are dry runs, so that a pod can keep its name."""

from podconform.cluster.waiting import expect
from podconform.core.errors import Inconclusive, Unsupported
from podconform.core.objects import Json, merge_values
from podconform.core.pods.changes import Change
from podconform.core.pods.diff import diff_pods
from podconform.core.pods.schema import SERVER_METADATA
from podconform.harness.admission import Admission, AdmissionResult
from podconform.harness.coexistence.neighbour import Action, asking_for
from podconform.harness.examples import with_overlay

# Else the API server mounts a token in an injected container, and reinvokes the webhook even with no neighbour.
_NO_TOKEN = {"spec": {"automountServiceAccountToken": False}}


def changes_on_reinvocation(admission: Admission, pod: Json) -> list[Change]:
    """With the neighbour after the target: how a pod that it annotates differs from one that it leaves."""
    webhooks = admission.release.webhooks()
    if not any(webhook["reinvocationPolicy"] == "IfNeeded" for webhook in webhooks):
        raise Unsupported("the webhook's reinvocationPolicy is Never")
    changes = []
    for part in admission.environment.target.mutated_pods:
        triggering = with_overlay(merge_values(pod, _NO_TOKEN), part)
        once, once_more, twice = (
            admission.expect_mutated(admission.submit(asking_for(action, triggering), dry_run=True))
            for action in (Action.NOTHING, Action.NOTHING, Action.ANNOTATION)
        )
        if twice.calls.made == once.calls.made > 1:
            raise Inconclusive("the webhook is reinvoked even with no neighbour, so no pod shows a single call")
        expect(twice.calls.made > once.calls.made, f"{admission.webhook} was not reinvoked: {twice.calls}")
        # The neighbour's annotations differ, and so may a time or an id that the webhook writes.
        expected = {
            c.path for c in (*diff_pods(once.control, twice.control), *diff_pods(once.stored, once_more.stored))
        }
        changes += [change for change in diff_pods(once.stored, twice.stored) if change.path not in expected]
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
