"""The steps between a started cluster and the first check.

A mistake of the target file ends the run here. The webhook's own mistakes are left to the checks.
"""

import difflib
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from podconform.cluster.confinement import RUN_LABEL
from podconform.common.errors import CannotTell, Inconclusive, Unsupported
from podconform.common.mutators import POLICY_PREFIX
from podconform.common.objects import Json, labels_of, merge_values
from podconform.common.selectors import NAME_LABEL, matches
from podconform.common.text import abridged
from podconform.common.waiting import TimedOut, eventually, expect
from podconform.deploy.bypass import Bypass
from podconform.deploy.environment import Environment
from podconform.deploy.evidence import as_text, failed_calls
from podconform.deploy.examples import with_overlay
from podconform.deploy.release import Release
from podconform.deploy.sandbox import Sandbox
from podconform.engine.admission import Admission, NotAdmitted
from podconform.engine.reach import reach_every_mutator
from podconform.engine.recording import record_triggers
from podconform.engine.result import AdmissionResult
from podconform.engine.trial import Fate, fate_of
from podconform.kube.api import CONTROL_MANAGER, ApiError, Denial, FailedCall
from podconform.kube.policies import hold_parameters
from podconform.pods.advice import pointers_for
from podconform.pods.changes import Change, Kind, explain
from podconform.pods.diff import diff_pods
from podconform.pods.merge import merge_pods
from podconform.pods.ownership import Reorder, unowned
from podconform.pods.workloads import WORKLOADS
from podconform.review.hooks import intercepts, own_conditions
from podconform.target import placeholders
from podconform.tools.helm import HelmError

Keys = tuple[str, ...]
_MOST_TRIED = 12  # for each set of values, as each key costs a render

LACKS_AN_OBJECT = re.compile(r"not found|not exist|no such|no PriorityClass", re.IGNORECASE)
_NEEDS = "Name the file of each object that the pod needs under `manifests`."
_CACHE_SECONDS = 4  # for the API server or the webhook to learn of the objects in `manifests`


def unknown_values(environment: Environment) -> Iterator[str]:
    """A key counts if values.yaml lacks it and the objects are the same without it: charts leave optional keys out."""
    target = environment.target
    if target.plain or not (target.chart.values or any(target.variants.values())):
        return
    try:
        defaults = environment.helm.show("values", target.chart)
    except HelmError:  # the install says why
        return
    known = dict.fromkeys([placeholders.TLS_SECRET_NAME, placeholders.TLS_CA_BUNDLE], "dGxz") | environment.known

    def rendered(values: Json) -> set[tuple[Keys, str]]:
        return set(_flat(environment.installer.render(replace(target.chart, values=values))))

    sets = {"values": target.chart.values} | {f"variants.{name}": values for name, values in target.variants.items()}
    for title, own in sets.items():
        if not (suspects := list(islice(_not_among(placeholders.fill(own, known), defaults), _MOST_TRIED))):
            continue
        values = placeholders.fill(merge_values(target.chart.values, own), known)
        first, again = rendered(values), None
        for keys, meant in suspects if first else ():
            differing = {at for at, _ in first ^ rendered(_without(values, keys))}
            if differing:  # perhaps only in a generated certificate
                again = again or rendered(values)
                differing -= {at for at, _ in first ^ again}
            if not differing:
                hint = f"; did you mean {meant}?" if meant else ""
                key = ".".join(keys)
                yield f"`{title}` sets {key}, which is not in the chart's values.yaml and changes nothing{hint}"


def _not_among(values: Json, defaults: Json, at: Keys = ()) -> Iterator[tuple[Keys, str]]:
    """Each with the key that was perhaps meant."""
    for key, value in values.items():
        if key not in defaults:
            close = difflib.get_close_matches(key, list(defaults), n=1)
            yield (*at, key), ".".join([*at, *close]) if close else ""
        elif isinstance(value, dict) and isinstance(defaults[key], dict) and defaults[key]:  # `{}` takes any keys
            yield from _not_among(value, defaults[key], (*at, key))


def _without(values: Json, keys: Keys) -> Json:
    if keys[1:]:
        return values | {keys[0]: _without(values[keys[0]], keys[1:])}
    return {key: value for key, value in values.items() if key != keys[0]}


def _flat(value: Any, at: Keys = ()) -> Iterator[tuple[Keys, str]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(item, (*at, str(key)))
    else:
        yield at, json.dumps(value)


def try_triggers(environment: Environment, release: Release) -> Iterator[str]:
    """Raises CannotTell for a mistake, and yields a warning for a webhook that is broken."""
    try:
        Bypass(release)
    except Unsupported:  # it is for workloads alone
        return
    except TimedOut:
        problem = "registers no mutating webhook for new pods, and binds no policy for them"
        key = "that the source has its MutatingWebhookConfiguration" if environment.target.plain else "`values`"
        raise CannotTell(f"{environment.target.name} {problem}; check {key}") from None
    sandbox, target = environment.new_sandbox(), environment.target
    roles = {"mutated": target.mutated_pods, "untouched": target.untouched_pods, "unseen": target.unseen_pods}
    for role, parts in roles.items():
        for key, part in _keyed(role, parts):
            pod = sandbox.with_real_owners(with_overlay(environment.examples.pod("plain"), part))
            control = _admitted_alone(key, pod, sandbox)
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
    expect_owned(admission, results)


def expect_owned(admission: Admission, results: list[AdmissionResult], *, as_flags: bool = False) -> None:
    """Of triggers. Raises CannotTell, with the pointers to add, if nothing that changed in one is owned."""
    owns = admission.environment.target.owns
    if any(not result.is_mutated and not (owns and _lost(result.changes)) for result in results):
        raise CannotTell("\n".join(_suggest_owns(admission, results, as_flags)))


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
        advice = _NEEDS if LACKS_AN_OBJECT.search(refusal) else "Change that pod, or `namespaceLabels`."
        raise CannotTell(f"the API server refuses {key}, even with no webhook: {refusal}\n{advice}") from None


def _expect_selected(key: str, pod: Json, release: Release, sandbox: Sandbox) -> None:
    labels = {
        "namespaceSelector": labels_of(sandbox.api.get("Namespace", sandbox.namespace)),
        "objectSelector": labels_of(pod),
    }
    advice = {"namespaceSelector": "Set `namespaceLabels` to meet", "objectSelector": "Label the pod to meet"}
    lines = []
    for webhook in release.for_new_pods():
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
            # Its cache may lack an object yet, or the API server a second webhook's endpoint.
            is_invalid = isinstance(refusal, NotAdmitted) and refusal.fate == Fate.REFUSED
            expect(is_invalid, "it is denied, or the call fails")
        else:
            expect(result.changes, "nothing in it has changed")

    with suppress(TimedOut):
        eventually(f"the webhook to change {key}", changed, timeout=_CACHE_SECONDS)
    if isinstance(answer := answers[-1], AssertionError):
        expect_reachable(key, answer, admission)
        denial = _denial_in(answer)
        if denial and (fate_of(denial) != Fate.UNANSWERED or LACKS_AN_OBJECT.search(denial.reason)):
            advice = f"Give the pod what the webhook asks for. {_NEEDS}"
            raise CannotTell(f"{admission.webhook} denies {key}: {denial.reason}\n{advice}")
        raise answer
    if not answer.calls.made:
        conditions = [
            entry["expression"] for webhook in admission.release.for_new_pods() for entry in own_conditions(webhook)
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


def expect_reachable(key: str, refusal: AssertionError, admission: Admission) -> None:
    """A call that fails this early may be the fault of the target file, and every check would only repeat it."""
    if isinstance(refusal, NotAdmitted):
        if not isinstance(refusal.error, FailedCall) or refusal.error.webhook.startswith(POLICY_PREFIX):
            return
        cause = str(refusal.error)
    elif admission.subject.webhooks() and not admission.subject.policy_hooks():
        logged = failed_calls(admission.environment.cluster).splitlines()
        cause = (
            re.sub(".*?failing open [^:]+: ", "", logged[-1])
            if logged
            else f"{refusal}. Under `failurePolicy: Fail` the API server says why"
        )
    else:
        return
    demands = re.search("remote error: tls: (certificate required|bad certificate)", cause)
    advice = "\nIt demands a client certificate; `clientCertificate` has the API server present one." if demands else ""
    raise CannotTell(f"the API server's call to {admission.webhook} fails, for {key}: {cause}{advice}")


def _denial_in(refusal: AssertionError) -> Denial | None:
    return refusal.error if isinstance(refusal, NotAdmitted) and isinstance(refusal.error, Denial) else None


def _lost(changes: list[Change]) -> list[str]:
    return list(dict.fromkeys(change.path for change in changes if change.kind == Kind.REMOVED))


def _suggest_owns(admission: Admission, results: list[AdmissionResult], as_flags: bool) -> Iterator[str]:
    """A loss is never suggested: it is what the suite is there to find."""
    target, examples = admission.environment.target, admission.environment.examples
    key = "--allow" if as_flags else "`owns`"
    yield f"{key} {'covers nothing that the webhook changed' if target.owns else 'is empty'}"
    yield from explain(admission.webhook, results[0].changes).split("\n")
    plain = examples.pod("plain")
    # Many webhooks treat init containers too.
    fuller = merge_pods(plain, {"spec": {"initContainers": [plain["spec"]["containers"][0] | {"name": "init"}]}})
    damage = [change for result in results for change in result.damage]
    for part in target.mutated_pods:
        with suppress(AssertionError, ApiError, Inconclusive, Unsupported):
            damage += admission.submit(admission.held(fuller, part)).damage
        damage += unowned(list(_changes_to_templates(admission, admission.plain(part))), target.owns)
    pointers = list(pointers_for([change for change in damage if change.kind != Kind.REMOVED]))
    if pointers:
        yield from _as_flags(pointers) if as_flags else _as_keys(pointers, target.owns)
    if lost := _lost(damage):
        yield f"It also removed {abridged(lost)}. That is left out, since it is usually a bug."


def _changes_to_templates(admission: Admission, pod: Json) -> Iterator[Change]:
    api, entries = admission.environment.api, admission.subject.entries()
    for kind in WORKLOADS:
        if any(intercepts(entry, "CREATE", kind.group, kind.plural, namespaced=True) for entry in entries):
            with suppress(ApiError):
                send = partial(api.create, kind.object_for(pod), dry_run=True)
                yield from diff_pods(kind.pod_in(send(manager=CONTROL_MANAGER)), kind.pod_in(send()))


def _as_flags(pointers: list[str]) -> Iterator[str]:
    flags = [word for p in pointers for word in ("--allow-reorder" if isinstance(p, Reorder) else "--allow", p)]
    yield f"If it means to make these changes, run again with: {shlex.join(flags)}"


def _as_keys(pointers: list[str], owns: Sequence[str]) -> Iterator[str]:
    yield "If it means to make these changes, put this in the target file and run again:"
    for key, of_lists in ("owns", False), ("reorders", True):
        if chosen := [pointer for pointer in pointers if isinstance(pointer, Reorder) == of_lists]:
            yield f"{key}:"
            kept = [pointer for pointer in owns if isinstance(pointer, Reorder) == of_lists]
            yield from (f"  - {p if re.fullmatch(r'[-~*./A-Za-z0-9_]+', p) else json.dumps(p)}" for p in kept + chosen)


def set_up(environment: Environment) -> None:
    """Raises CannotTell. The release stays, for the first checks to use."""
    names = [group.namespace_labels.get(NAME_LABEL) for group in environment.target.all_triggers]
    if shared := next((name for name in names if name and names.count(name) > 1), None):
        raise CannotTell(f"`pods` gives the namespace {shared} two sets of labels, and it can have only one")
    environment.warnings += unknown_values(environment)
    release = environment.shared_release()
    if environment.is_disposable:
        hold_parameters(environment.api, release.policies(), {RUN_LABEL: environment.run_id})
    try:
        for triggers in environment.target.all_triggers:
            with environment.using(triggers):
                environment.warnings += try_triggers(environment, release)
        reach_every_mutator(environment, release)
        environment.fresh_registration = release.registration()
        record_triggers(environment, release)
        environment.has_only_policies = not release.webhook_hooks()
    except CannotTell as error:
        raise CannotTell(str(error), error.details or as_text(environment.evidence())) from None
    finally:
        environment.clear_sandboxes()
