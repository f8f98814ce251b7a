"""Sends every field on one pod variant to a live cluster, as dry runs, and works out which webhooks took part."""

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from podconform.audit.damage import LossFinder
from podconform.audit.pods import NAME, PLAIN_POD, BuiltInPlugins, by_webhooks, within_policy
from podconform.audit.verdicts import Observation, names
from podconform.common.mutators import Mutator
from podconform.common.objects import Json, merge_values
from podconform.common.text import abridged
from podconform.engine.fields import ClusterFields, FieldCoverage, Fields, too_few_fields
from podconform.engine.result import AdmissionResult, Findings
from podconform.engine.senders import ApiSender, Sender
from podconform.engine.sweep import FieldSweep, Refusals, with_other_values
from podconform.engine.trial import Fate, Trial, Trials, fate_of, is_about_the_pod, judge, trial
from podconform.kube.api import Api, ApiError, Denial
from podconform.kube.calls import Calls, parse_calls, read_metrics
from podconform.pods.changes import Kind
from podconform.pods.generation.bisection import Batch, Bisected
from podconform.pods.generation.crowd import crowded, pod_with_shared_keys
from podconform.review.hooks import Hook, Namespace, intercepts

# Kubernetes' own `edit` role may create a Job, but no PodTemplate.
_CARRIERS = {"PodTemplate": ("", "podtemplates"), "Job": ("batch", "jobs")}

ENOUGH = 0.5  # of the paths that a new pod may have; Pod Security's `restricted` alone rules out a third
_NAMED = re.compile(r'webhook "([^"]+)"')
_MAX_PATHS = 8


class TemplateControl:
    def __init__(self, api: Api, namespace: str, hooks: Sequence[Hook]) -> None:
        """Raises ApiError when the namespace takes neither kind."""
        self._api, self._namespace = api, namespace

        def watchers(kind: str) -> list[Hook]:
            return [hook for hook in hooks if intercepts(hook.entry, "CREATE", *_CARRIERS[kind], namespaced=True)]

        errors = []
        for self._kind in sorted(_CARRIERS, key=lambda kind: bool(watchers(kind))):
            try:
                self(within_policy(PLAIN_POD))
                self.watchers = watchers(self._kind)  # they could damage the control as they do the pod
                return
            except ApiError as error:
                errors.append(error)
        raise ApiError(errors[0].status, f"a control needs a dry run of a PodTemplate or a Job: {errors[0]}")

    def __call__(self, pod: Json) -> Json:
        metadata = {key: value for key, value in pod["metadata"].items() if key in ("labels", "annotations")}
        template = {"metadata": metadata, "spec": pod["spec"]}
        if self._kind == "PodTemplate":
            return pod | {"spec": self._create({"apiVersion": "v1", "template": template})["template"]["spec"]}
        template = merge_values(template, {"spec": {"restartPolicy": "OnFailure"}})  # a Job cannot have `Always`
        spec = self._create({"apiVersion": "batch/v1", "spec": {"template": template}})["spec"]["template"]["spec"]
        return pod | {"spec": spec | {"restartPolicy": pod["spec"].get("restartPolicy") or "Always"}}

    def _create(self, obj: Json) -> Json:
        carrier = obj | {"kind": self._kind, "metadata": {"generateName": f"{NAME}-"}}
        return self._api.create(carrier, self._namespace, dry_run=True)


class TemplateSender(ApiSender):
    """Through every webhook of a live cluster. Nobody has said what they own."""

    def __init__(self, api: Api, fields: Fields, control: TemplateControl, denies: Sequence[str]) -> None:
        super().__init__("", (), api, denies)
        self.fields, self._control = fields, control
        self._controls: dict[str, Json] = {}  # each direct call asks again

    def control(self, pod: Json) -> Json:
        if (key := json.dumps(pod)) not in self._controls:
            self._controls[key] = self._control(pod)
        return self._controls[key]


class Skipped(Exception):
    """Why a scenario shows nothing."""


@dataclass(frozen=True)
class Scenario:
    title: str
    namespace: Namespace
    pod: Json
    control: TemplateControl
    finish: Callable[[Json], Json] = within_policy  # the last step in making each pod

    def crowded(self, sender: Sender) -> list[AdmissionResult]:
        """For the pods with several entries in their lists, unless they are refused, as by a quota."""
        pods = crowded(self.pod), pod_with_shared_keys(self.pod)
        return [result for _, result in trial(sender, [("", sender.case(self.finish(pod))) for pod in pods]).admitted]


class Observer:
    def __init__(self, api: Api, hooks: Sequence[Hook], owns: Sequence[str] = (), denies: Sequence[str] = ()) -> None:
        self._api, self._hooks, self._denies = api, hooks, denies
        self._fields = ClusterFields(api)
        self._built_in = BuiltInPlugins(api)
        self.finder = LossFinder(owns)
        self._batches: dict[str, list[Batch]] = {}  # by namespace, without what its policies refuse
        self._hanging: dict[frozenset[Hook], str] = {}
        self._results: list[AdmissionResult] = []
        self._current: tuple[Scenario, TemplateSender] | None = None
        self._counts = self._count()
        self.notes: list[str] = []

    @property
    def coverage(self) -> FieldCoverage:
        return FieldCoverage(self._fields, self._results)

    def sender(self, scenario: Scenario) -> TemplateSender:
        """The same one until another scenario begins, as it remembers its controls."""
        if not self._current or self._current[0] is not scenario:
            self._current = scenario, TemplateSender(self._api, self._fields, scenario.control, self._denies)
        return self._current[1]

    def batches(self, scenario: Scenario) -> list[Batch]:
        """The fields that were sent, once the scenario has been observed."""
        return self._batches[scenario.namespace.name]

    def observe(self, scenario: Scenario) -> Observation:
        """Raises Skipped."""
        met = frozenset(hook for hook in self._hooks if hook.may_see(scenario.namespace, scenario.pod))
        for hanging, reason in self._hanging.items():
            if hanging <= met:
                raise Skipped(reason)
        sender = self.sender(scenario)
        try:
            return self._observe(scenario, sender, self._send_first(scenario, sender, met))
        except ApiError as error:
            if isinstance(error, Denial) and self._named_in(str(error)):
                seen = Observation(scenario.title, gaps=dict.fromkeys(met, f"for {scenario.title}: {error}"))
                self._judge_refusal(Trial(scenario.title, fate_of(error, self._denies), str(error), error=error), seen)
                if seen.crashes:
                    return seen
            if not is_about_the_pod(error):  # asking again would only take as long again
                self._hanging[frozenset(self._named_in(str(error))) or met] = str(error)
            raise Skipped(str(error)) from None

    def _send_first(self, scenario: Scenario, sender: TemplateSender, met: frozenset[Hook]) -> AdmissionResult:
        pod = scenario.finish(scenario.pod)
        control, start = sender.control(pod), time.monotonic()
        stored, seconds = sender.admit(pod), time.monotonic() - start
        late = {hook for hook in met if hook.fails_open and seconds >= hook.entry.get("timeoutSeconds", 10)}
        if late and (calls := self._calls_since_last()):
            late = {hook for hook in late if calls[hook].failed_open}
        if late:
            who = f"one of {names(late)}" if len(late) > 1 else names(late)
            reason = f"{who} hangs: a pod waited {seconds:.0f} s, and it failed open"
            self._hanging[frozenset(late)] = reason
            raise Skipped(reason)
        return sender.result(pod, control, stored)

    def _observe(self, scenario: Scenario, sender: TemplateSender, first: AdmissionResult) -> Observation:
        namespace = scenario.namespace.name
        batches = self._batches.get(namespace) or with_other_values(sender, scenario.pod)
        is_mutated = self._built_in.is_mutated_by_others
        sweep = FieldSweep(sender, scenario.pod, scenario.finish).run(
            is_mutated if is_mutated(first) else None, batches, parents=True
        )
        by_policy = {reason: groups for reason, groups in sweep.rejected.items() if self._is_policy(reason)}
        if namespace not in self._batches:
            self._learn(namespace, sweep.valid, by_policy)

        admitted = [first, *scenario.crowded(sender), *sweep.results]
        # Once more, with no refusal among them, so that the metrics can be compared with their number.
        self._calls_since_last()
        results = [sender.result(r.sent, r.control, sender.admit(r.sent)) for r in admitted]
        seen = self._who_answered(scenario, results, self._calls_since_last())
        self._results += results

        seen.losses = [loss for r in results for loss in self.finder.losses(sender, r, scenario.pod)]
        seen.mutated = FieldCoverage(self._fields, filter(is_mutated, results)).share >= ENOUGH
        coverage = FieldCoverage(self._fields, results)
        alone = sum(map(is_mutated, results)) if len(seen.called) == 1 else 0
        for hook in seen.answered:
            seen.ledger.append(
                Mutator(hook.name, answered=len(results), changed=alone, fields=len(coverage.coverage.sent))
            )
        if shortfall := too_few_fields(coverage.share, coverage, ENOUGH):
            seen.gaps |= dict.fromkeys(seen.answered, f"in {namespace}, {shortfall}")
            seen.answered = frozenset()
        for each in sweep.trials(self._fields.pod_with):
            if each.reason not in by_policy:
                self._judge_refusal(each, seen)
        for hook in set(scenario.control.watchers) & seen.called if coverage.gated_off else ():
            gated = abridged(coverage.gated_off, _MAX_PATHS)
            seen.doubts.setdefault(hook, f"it sees the controls too, so it, and no feature gate, may have lost {gated}")
        changed = [c.path for result in results for c in by_webhooks(result.changes) if c.kind == Kind.CHANGED]
        if changed and not seen.losses:
            paths = abridged(sorted(set(changed)), _MAX_PATHS)
            self.notes.append(f"Values changed with {names(seen.called)} in the path: {paths}.")
        return seen

    def _judge_refusal(self, refusal: Trial[Any], seen: Observation) -> None:
        """Only a crash is the webhook's failure for certain: a live cluster's network may lose a call."""
        findings = Findings()
        # Where fields are lost, that explains why others make a pod invalid.
        for hook in self._named_in(refusal.reason) or (() if seen.losses else seen.called):
            failure = judge(Trials([refusal]), findings, hook.name)
            if refusal.fate != Fate.REFUSED:
                seen.ledger.append(Mutator(hook.name, **{"failed" if refusal.fate == Fate.UNANSWERED else "denied": 1}))
            if failure and refusal.fate == Fate.UNANSWERED and isinstance(refusal.error, Denial):
                seen.crashes.setdefault(hook, failure)
            elif doubt := failure or "".join(findings.doubts[-1:]):
                seen.doubts.setdefault(hook, " ".join(doubt.split()))
        self.notes += [" ".join(warning.split()) for warning in findings.warnings]

    def _who_answered(
        self, scenario: Scenario, results: list[AdmissionResult], calls: dict[Hook, Calls] | None
    ) -> Observation:
        # One webhook may add the label that leads to the next.
        pods = [pod for result in results for pod in (result.sent, result.stored)]
        possible = [hook for hook in self._hooks if any(hook.may_see(scenario.namespace, pod) for pod in pods)]
        certain = [hook for hook in possible if all(hook.must_see(scenario.namespace, pod) for pod in pods)]
        if calls and any(calls[hook].made < len(results) for hook in certain):
            calls = None  # they came from another API server than the pods went to
        seen = Observation(scenario.title)
        for hook in possible:
            namesakes = sum(other.name == hook.name for other in possible)  # the metrics lump them together
            if calls and calls[hook].failed_open:
                seen.doubts[hook] = f"it failed open, so pods bypass it: {calls[hook]}"
                seen.ledger.append(Mutator(hook.name, failed=calls[hook].failed_open))
            elif (hook in certain and not hook.fails_open) or (
                calls and calls[hook].answered >= namesakes * len(results)
            ):
                seen.answered |= {hook}
            elif calls:
                seen.gaps[hook] = "its conditions let too few of the pods through; give one that it wants with --pod"
            else:
                seen.gaps[hook] = "only the API server's /metrics can show that it answered, and they could not be used"
        seen.called = frozenset(hook for hook in possible if not calls or calls[hook].answered or hook in seen.answered)
        return seen

    def _learn(self, namespace: str, valid: Bisected, by_policy: Refusals) -> None:
        refused = [group for groups in by_policy.values() for group in groups]
        out = {sample for group in refused for sample in group}
        self._batches[namespace] = [[sample for sample in batch if sample not in out] for batch in valid.kept]
        if refused:
            paths = abridged(self._fields.paths_of(refused), _MAX_PATHS)
            self.notes.append(f"Policy in {namespace} refuses {paths}, which is no damage: {next(iter(by_policy))}")

    def _is_policy(self, reason: str) -> bool:
        """Pod Security, a quota or a validating webhook."""
        return not self._named_in(reason) and ("is forbidden" in reason or "denied the request" in reason)

    def _named_in(self, reason: str) -> list[Hook]:
        return [hook for hook in self._hooks if hook.name in _NAMED.findall(reason)]

    def _count(self) -> dict[Hook, Calls] | None:
        try:
            metrics = read_metrics(self._api)
            return {hook: parse_calls(metrics, [hook.name]) for hook in self._hooks}
        except ApiError:  # many users may not read them
            return None

    def _calls_since_last(self) -> dict[Hook, Calls] | None:
        before, self._counts = self._counts, self._counts and self._count()
        return before and self._counts and {hook: self._counts[hook] - before[hook] for hook in self._hooks}
