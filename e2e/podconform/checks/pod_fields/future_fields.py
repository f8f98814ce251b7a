"""Fields of later Kubernetes versions. An API server prunes invented fields, so these pods go to the webhook itself."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from podconform import Admission, AdmissionResult, ApiError, Findings, Inconclusive, Json, Trials, Unsupported, expect
from podconform.common.objects import labels_of
from podconform.common.text import one_line
from podconform.deploy.bypass import only
from podconform.engine.fields import too_few_fields
from podconform.engine.senders import Detour, admitted_pod, builtin_fields
from podconform.engine.sweep import FieldSweep, Sweep
from podconform.engine.trial import judge
from podconform.pods.advice import explain_damage
from podconform.pods.defaults import with_defaults
from podconform.pods.diff import canonical_pod, diff_pods
from podconform.pods.generation.samples import INVENTED_FIELD, without_invented
from podconform.review.client import Post, ask
from podconform.review.hooks import Hook, Namespace, review_version, sees_new_pods
from podconform.target.waivers import unwaived


def expect_future_fields_kept(admission: Admission, findings: Findings) -> None:
    triggers = [result.control for result in admission.triggered() if _is_for_a_webhook(admission, result)]
    if not triggers:
        raise Unsupported("only policies change these pods, and they run on the API server's own types")
    untouched = [admission.sender.control(pod) for pod in admission.untouched_pods()]
    with ExitStack() as stack:
        webhooks = _Webhooks(admission, stack)
        mutated = [webhooks.sweep(pod, is_trigger=True) for pod in triggers]
        sweeps = mutated + [webhooks.sweep(pod, is_trigger=False) for pod in untouched]

    fields, failures = webhooks.fields, []
    damage = [change for sweep in sweeps for result in sweep.results for change in result.damage]
    if damage := [change for change in damage if INVENTED_FIELD in change.place.location]:  # others have their checks
        failures.append(unwaived(damage, explain_damage(admission.webhook, damage)))
    trials = Trials(each for sweep in sweeps for each in sweep.trials(fields.pod_with))
    if refusals := judge(trials, findings, admission.webhook, "pods with fields that it does not know"):
        failures.append(refusals)
    expect(not any(failures), "\n".join(failures).strip())

    sent = {path for sweep in mutated for result in sweep.results if result.changes for path in _invented(result.sent)}
    total = sum(map(len, webhooks.batches))
    coverage = f"{len(sent)} of {total} objects of a mutated pod had an invented field"
    findings.note(f"{coverage}.")
    if shortfall := too_few_fields(len(sent) / total, coverage):
        raise Inconclusive(shortfall)


def _is_for_a_webhook(admission: Admission, triggered: AdmissionResult) -> bool:
    if not admission.sender.bypass.has_policies:
        return True
    create = partial(admission.environment.api.create, triggered.sent, dry_run=True)
    admission.sender.bypass.last_count = None
    return admission.subject.skips_dry_runs or any(
        diff_pods(triggered.control, create(manager=only(webhook["name"]))) for webhook in admission.subject.webhooks()
    )


class _Webhooks:
    """The release's webhooks for new pods, called in turn as the API server would. Match conditions are ignored."""

    def __init__(self, admission: Admission, stack: ExitStack) -> None:
        environment, name = admission.environment, admission.sandbox.namespace
        self._namespace = Namespace(name, labels_of(environment.api.get("Namespace", name)))
        self._posts: dict[Hook, Post] = {}
        for hook in (hook for hook in admission.subject.webhook_hooks() if sees_new_pods(hook.entry)):
            self._posts[hook] = stack.enter_context(environment.calling(hook.entry))
        self._dry_run = not admission.subject.skips_dry_runs
        if not (self._dry_run or environment.is_disposable):
            raise Inconclusive(f"{admission.webhook} skips dry runs, and this cluster is not the suite's own")
        self.fields = builtin_fields()
        self._sender = Detour(admission.sender, self._control, self._admit, self.fields)
        self.batches = [batch for batch in self.fields.batches if batch[0].is_invented]

    def sweep(self, stored: Json, *, is_trigger: bool) -> Sweep:
        base = canonical_pod(stored)
        try:
            is_changed = self._admit(base) != with_defaults(base)
        except ApiError as error:
            raise Inconclusive(f"the webhook answers only the API server: {one_line(str(error))}") from None
        if is_trigger and not is_changed:
            raise Inconclusive("the webhook mutates a pod only when the API server sends it")
        sweep = FieldSweep(self._sender, base)
        return sweep.run((lambda result: bool(result.changes)) if is_trigger else None, self.batches)

    def _control(self, pod: Json) -> Json:
        """No API server has judged this pod, so a refusal counts only if it is admitted without the invented fields."""
        self._admit(without_invented(pod))
        return with_defaults(pod)

    def _admit(self, pod: Json) -> Json:
        pod = with_defaults(pod)
        for hook, post in self._posts.items():
            if hook.may_see(self._namespace, pod):
                answer = ask(post, pod, self._namespace.name, review_version(hook.entry), dry_run=self._dry_run)
                pod = admitted_pod(hook.name, answer)
        return pod


def _invented(value: Any, at: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    if isinstance(value, list):
        return {path for child in value for path in _invented(child, at)}
    if not isinstance(value, dict):
        return set()
    inner = {path for key, child in value.items() for path in _invented(child, (*at, key))}
    return inner | {at} if INVENTED_FIELD in value else inner
