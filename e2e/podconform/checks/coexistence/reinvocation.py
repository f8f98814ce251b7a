"""A webhook meets its own output, or containers that came after its first turn.

All are dry runs, so that a pod can keep its name.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from podconform import Admission, AdmissionResult, Inconclusive, Json, Unsupported, expect, merge_values, with_overlay
from podconform.checks.coexistence.neighbour import ACTION_ANNOTATION, DONE, NAME, Action, additions_for, asking_for
from podconform.pods.changes import Change, changes_to, lacking
from podconform.pods.merge import merge_pods
from podconform.pods.schema import SERVER_METADATA
from podconform.pods.variation import Variation
from podconform.review.hooks import is_policy

# Else the API server mounts a token in an injected container, and reinvokes the webhook even with no neighbour.
NO_TOKEN = {"spec": {"automountServiceAccountToken": False}}


def changes_on_reinvocation(admission: Admission, pod: Json) -> list[Change]:
    """With the neighbour after the target: how a pod that it annotates differs from one that it leaves."""
    if any(map(is_policy, _reinvoked(admission))):  # the API server always runs it twice, so no pod shows one run
        return changes_when_sent_again(admission, pod)
    changes = []
    for part in admission.environment.target.mutated_pods:
        triggering = with_overlay(merge_values(pod, NO_TOKEN), part)
        ask = partial(_answer, admission, triggering)
        once, twice = ask(Action.NOTHING), ask(Action.ANNOTATION)
        if twice.calls.made == once.calls.made > 1:
            raise Inconclusive("the webhook is reinvoked even with no neighbour, so no pod shows a single call")
        expect(twice.calls.made > once.calls.made, f"{admission.webhook} was not reinvoked: {twice.calls}")
        changes += _beyond_chance(once, twice, partial(ask, Action.NOTHING))
    return changes


def changes_when_sent_again(admission: Admission, pod: Json) -> list[Change]:
    """What the webhook changes in its own output. It may exclude such pods, but not fail on them."""
    changes = []
    for part in admission.environment.target.mutated_pods:
        ask = partial(admission.submit, with_overlay(pod, part), dry_run=True)
        first = admission.expect_mutated(ask())
        metadata = {key: value for key, value in first.stored["metadata"].items() if key not in SERVER_METADATA}
        again = admission.submit(pod | {"metadata": metadata, "spec": first.stored["spec"]}, dry_run=True)
        if again.calls.made:
            admission.expect_answered(again.calls)
        changes += _beyond_chance(replace(first, stored=again.control), again, ask)
    return changes


def what_late_containers_lack(admission: Admission, pod: Json) -> list[Change]:
    """With the neighbour after the target: what its containers get only if the pod itself declares them."""
    _reinvoked(admission)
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


def _reinvoked(admission: Admission) -> list[Json]:
    """Raises Unsupported if there is none."""
    if found := [entry for entry in admission.subject.for_new_pods() if entry["reinvocationPolicy"] == "IfNeeded"]:
        return found
    raise Unsupported("the webhook's reinvocationPolicy is Never")


def _answer(admission: Admission, pod: Json, action: Action) -> AdmissionResult:
    return admission.expect_mutated(admission.submit(asking_for(action, pod), dry_run=True))


def _beyond_chance(first: AdmissionResult, other: AdmissionResult, ask: Callable[[], AdmissionResult]) -> list[Change]:
    def unmarked(result: AdmissionResult) -> Json:
        return merge_values(result.stored, {"metadata": {"annotations": {ACTION_ANNOTATION: "-", DONE: "-"}}})

    return Variation().beyond_chance(unmarked(first), unmarked(other), lambda: unmarked(ask()))
