"""Sends the target's pods once. A mistake of the target file ends the run; the webhook's own is left to the checks."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from podconform.cluster.api import CONTROL_MANAGER, ApiError
from podconform.cluster.waiting import TimedOut, eventually, expect
from podconform.core.errors import CannotTell, Inconclusive, Unsupported
from podconform.core.objects import Json, labels_of
from podconform.core.pods.advice import pointers_for
from podconform.core.pods.changes import Change, Kind, explain
from podconform.core.pods.merge import merge_pods
from podconform.core.pods.ownership import Reorder
from podconform.core.selectors import matches
from podconform.core.text import abridged
from podconform.core.webhook_rules import own_conditions
from podconform.harness.admission import Admission
from podconform.harness.environment import Environment
from podconform.harness.examples import with_overlay
from podconform.harness.field_sweep import is_on_purpose
from podconform.harness.release import Release
from podconform.harness.result import AdmissionResult
from podconform.harness.sandbox import Sandbox

_LACKS_AN_OBJECT = re.compile(r"not found|not exist|no such|no PriorityClass", re.IGNORECASE)
_NEEDS = "Name the file of each object that the pod needs under `manifests`."
_CACHE_SECONDS = 4  # for the API server or the webhook to learn of the objects in `manifests`


def try_triggers(environment: Environment, release: Release) -> Iterator[str]:
    """Raises CannotTell for a mistake, and yields a warning for a webhook that is broken."""
    try:
        release.add_bypass_condition()
    except Unsupported:  # it is for workloads alone
        return
    except TimedOut:
        key = "that the source has its MutatingWebhookConfiguration" if environment.target.plain else "`values`"
        raise CannotTell(f"{environment.target.name} registers no mutating webhook for new pods; check {key}") from None
    sandbox, target = environment.new_sandbox(), environment.target
    roles = {"mutated": target.mutated_pods, "untouched": target.untouched_pods, "unseen": target.unseen_pods}
    for role, parts in roles.items():
        for key, part in _keyed(role, parts):
            control = _admitted_alone(key, with_overlay(environment.examples.pod("plain"), part), sandbox)
            if control and role != "unseen":
                _expect_selected(key, control, release, sandbox)

    admission = Admission(environment, release, sandbox)
    results = []
    for key, part in _keyed("mutated", target.mutated_pods):
        try:
            results.append(_triggered(key, part, admission))
        except AssertionError as fault:
            yield f"at set-up, with {key}: {fault}"
        except (Inconclusive, Unsupported):  # each check says so too
            pass
    if any(not result.is_mutated and not (target.owns and _lost(result.changes)) for result in results):
        raise CannotTell("\n".join(_suggest_owns(admission, results)))


def _keyed(role: str, parts: tuple[Json, ...]) -> list[tuple[str, Json]]:
    return [(f"pod {n} of `pods.{role}`" if parts[1:] else f"`pods.{role}`", part) for n, part in enumerate(parts, 1)]


def _admitted_alone(key: str, pod: Json, sandbox: Sandbox) -> Json | None:
    """None if a webhook was in the way, as the bypass takes a moment."""
    try:
        return eventually(
            f"{key} to be admitted",
            lambda: sandbox.api.create(pod, sandbox.namespace, dry_run=True, manager=CONTROL_MANAGER),
            timeout=_CACHE_SECONDS / 2,
            retry_on=(ApiError,),
        )
    except TimedOut as error:
        refusal = str(error).partition(": ")[2]
        if "webhook " in refusal:
            return None
        advice = _NEEDS if _LACKS_AN_OBJECT.search(refusal) else "Change that pod, or `namespaceLabels`."
        raise CannotTell(f"the API server refuses {key}, even with no webhook: {refusal}\n{advice}") from None


def _expect_selected(key: str, pod: Json, release: Release, sandbox: Sandbox) -> None:
    labels = {
        "namespaceSelector": labels_of(sandbox.api.get("Namespace", sandbox.namespace)),
        "objectSelector": labels_of(pod),
    }
    advice = {"namespaceSelector": "Set `namespaceLabels` to meet", "objectSelector": "Label the pod to meet"}
    lines = []
    for webhook in release.webhooks():
        if not (unmet := [kind for kind in labels if not matches(webhook.get(kind, {}), labels[kind])]):
            return
        lines += [f"{advice[kind]} the {kind} of {webhook['name']}: {json.dumps(webhook[kind])}" for kind in unmet]
    if "untouched" in key:
        lines.append("A pod that it is never called for belongs under `pods.unseen`.")
    raise CannotTell("\n".join([f"the webhook is never called for {key}", *lines]))


def _triggered(key: str, part: Json, admission: Admission) -> AdmissionResult:
    """Raises AssertionError if the webhook gives no answer, crashes, or makes the pod invalid."""
    answers: list[AdmissionResult | AssertionError] = []

    def changed() -> None:
        try:
            answers.append(
                result := admission.submit(admission.held(admission.environment.examples.pod("plain"), part))
            )
        except AssertionError as refusal:
            answers.append(refusal)
            expect("denied the request" not in str(refusal), "it is denied")
        else:
            expect(result.changes or result.calls.failed_open, "nothing in it has changed")

    with suppress(TimedOut):
        eventually(f"the webhook to change {key}", changed, timeout=_CACHE_SECONDS)
    if isinstance(answer := answers[-1], AssertionError):
        _, denied, reason = str(answer).partition("denied the request")
        if denied and (is_on_purpose(str(answer)) or _LACKS_AN_OBJECT.search(reason)):
            raise CannotTell(
                f"{admission.webhook} denies {key}{reason}\nGive the pod what the webhook asks for. {_NEEDS}"
            )
        raise answer
    if not answer.calls.made:
        conditions = [
            entry["expression"] for webhook in admission.release.webhooks() for entry in own_conditions(webhook)
        ]
        lines = [f"The pod must meet its match condition: {expression}" for expression in conditions]
        raise CannotTell("\n".join([f"{admission.webhook} is never called for {key}", *lines]))
    admission.expect_answered(answer.calls)
    if not answer.changes:
        raise CannotTell(
            f"{key} triggers nothing: {admission.webhook} was called, and left the pod as it was\n"
            f"Give the pod the label, annotation or field that the webhook looks for. {_NEEDS}"
        )
    return answer


def _lost(changes: list[Change]) -> list[str]:
    return list(dict.fromkeys(change.path for change in changes if change.kind == Kind.REMOVED))


def _suggest_owns(admission: Admission, results: list[AdmissionResult]) -> Iterator[str]:
    """A loss is never suggested: it is what the suite is there to find."""
    target, examples = admission.environment.target, admission.environment.examples
    yield f"`owns` {'covers nothing that the webhook changed' if target.owns else 'is empty'}"
    yield from explain(admission.webhook, results[0].changes).split("\n")
    plain = examples.pod("plain")
    # Many webhooks treat init containers too.
    fuller = merge_pods(plain, {"spec": {"initContainers": [plain["spec"]["containers"][0] | {"name": "init"}]}})
    damage = [change for result in results for change in result.damage]
    for part in target.mutated_pods:
        with suppress(AssertionError, ApiError, Inconclusive, Unsupported):
            damage += admission.submit(admission.held(fuller, part)).damage
    pointers = list(pointers_for([change for change in damage if change.kind != Kind.REMOVED]))
    if pointers:
        yield "If it means to make these changes, put this in the target file and run again:"
    for key, of_lists in ("owns", False), ("reorders", True):
        if chosen := [pointer for pointer in pointers if isinstance(pointer, Reorder) == of_lists]:
            yield f"{key}:"
            kept = [pointer for pointer in target.owns if isinstance(pointer, Reorder) == of_lists]
            yield from (f"  - {p if re.fullmatch(r'[-~*./A-Za-z0-9_]+', p) else json.dumps(p)}" for p in kept + chosen)
    if lost := _lost(damage):
        yield f"It also removed {abridged(lost)}. That is left out, since it is usually a bug."
