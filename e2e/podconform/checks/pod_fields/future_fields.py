"""Fields of later Kubernetes versions. An API server prunes invented fields, so these pods go to the webhook itself."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from podconform.cluster.base import Capability
from podconform.common.errors import Inconclusive
from podconform.common.objects import Json, labels_of
from podconform.common.text import one_line
from podconform.common.waiting import expect
from podconform.engine.admission import Admission
from podconform.engine.fields import too_few_fields
from podconform.engine.result import Findings
from podconform.engine.senders import DirectSender, admitted_pod
from podconform.engine.sweep import FieldSweep, Sweep
from podconform.engine.trials import Trials
from podconform.kube.api import ApiError
from podconform.pods.advice import explain_damage
from podconform.pods.diff import canonical_pod
from podconform.pods.generation.samples import INVENTED_FIELD, without_invented
from podconform.review.hooks import Hook, Namespace
from podconform.review.protocol import REVIEW_VERSIONS

_MAX_REFUSALS = 12


def expect_future_fields_kept(admission: Admission, findings: Findings) -> None:
    triggers = [result.control for result in Trials(admission, findings).bases]
    untouched = [admission.sender.control(pod) for pod in admission.untouched_pods()]
    with ExitStack() as stack:
        webhooks = _Webhooks(admission, stack)
        mutated = [webhooks.sweep(pod, is_trigger=True) for pod in triggers]
        sweeps = mutated + [webhooks.sweep(pod, is_trigger=False) for pod in untouched]

    fields, failures = webhooks.fields, []
    damage = [change for sweep in sweeps for result in sweep.results for change in result.damage]
    if damage := [change for change in damage if INVENTED_FIELD in change.place.location]:  # others have their checks
        failures.append(explain_damage(admission.webhook, damage))
    if refusals := list(dict.fromkeys(line for sweep in sweeps for line in fields.describe(sweep.refused))):
        failures.append(f"{admission.webhook} refuses pods for fields that it does not know:")
        failures += [f"  {line}" for line in refusals[:_MAX_REFUSALS]]
    expect(not failures, "\n".join(failures))

    sent = {path for sweep in mutated for result in sweep.results if result.changes for path in _invented(result.sent)}
    total = sum(map(len, webhooks.batches))
    coverage = f"{len(sent)} of {total} objects of a mutated pod had an invented field"
    findings.note(f"{coverage}.")
    if shortfall := too_few_fields(len(sent) / total, coverage):
        raise Inconclusive(shortfall)


class _Webhooks:
    """The release's webhooks for new pods, called in turn as the API server would. Match conditions are ignored."""

    def __init__(self, admission: Admission, stack: ExitStack) -> None:
        environment, name = admission.environment, admission.sandbox.namespace
        self._admission, self._namespace = admission, Namespace(name, labels_of(environment.api.get("Namespace", name)))
        self._senders: dict[Hook, DirectSender] = {}
        for webhook in admission.release.webhooks():
            post = stack.enter_context(environment.calling(webhook))
            if admission.release.skips_dry_runs:
                if Capability.DISPOSABLE not in environment.cluster.capabilities:
                    raise Inconclusive(f"{admission.webhook} skips dry runs, and this cluster is not the suite's own")
                post = _for_real(post)
            version = next(version for version in webhook["admissionReviewVersions"] if version in REVIEW_VERSIONS)
            self._senders[Hook("", webhook)] = DirectSender(webhook["name"], admission.sender.owns, post, version)
        self._first = next(iter(self._senders.values()))
        self.fields = self._first.fields
        self.batches = [batch for batch in self.fields.batches if batch[0].is_invented]

    def sweep(self, stored: Json, *, is_trigger: bool) -> Sweep:
        base = canonical_pod(stored)
        try:
            is_changed = self._admit(base) != self._first.control(base)
        except ApiError as error:
            raise Inconclusive(f"the webhook answers only the API server: {one_line(str(error))}") from None
        if is_trigger and not is_changed:
            raise Inconclusive("the webhook mutates a pod only when the API server sends it")
        sweep = FieldSweep(self.fields, base, self._control, self._admit, result=self._admission.sender.result)
        return sweep.run((lambda result: bool(result.changes)) if is_trigger else None, self.batches)

    def _control(self, pod: Json) -> Json:
        """No API server has judged this pod, so a refusal counts only if it is admitted without the invented fields."""
        self._admit(without_invented(pod))
        return self._first.control(pod)

    def _admit(self, pod: Json) -> Json:
        pod = self._first.control(pod)
        for hook, sender in self._senders.items():
            if hook.may_see(self._namespace, pod):
                pod = admitted_pod(sender.review(pod, self._namespace.name))
        return pod


def _for_real(post: Callable[[bytes], bytes]) -> Callable[[bytes], bytes]:
    def real(body: bytes) -> bytes:
        review = json.loads(body)
        review["request"]["dryRun"] = False
        del review["request"]["options"]["dryRun"]
        return post(json.dumps(review).encode())

    return real


def _invented(value: Any, at: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    if isinstance(value, list):
        return {path for child in value for path in _invented(child, at)}
    if not isinstance(value, dict):
        return set()
    inner = {path for key, child in value.items() for path in _invented(child, (*at, key))}
    return inner | {at} if INVENTED_FIELD in value else inner
