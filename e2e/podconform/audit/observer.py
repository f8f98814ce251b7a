"""Sends every field on one pod variant to a live cluster, as dry runs, and works out which mutators took part."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from podconform.audit.damage import LossFinder
from podconform.audit.pods import BuiltInPlugins, by_webhooks
from podconform.audit.scenario import Scenario, TemplateSender, asks_for
from podconform.audit.verdicts import UNLISTED, Observation, names
from podconform.common.mutators import Mutator
from podconform.common.objects import Json, labels_of
from podconform.common.text import abridged
from podconform.common.versions import POLICIES, minor_of
from podconform.engine.fields import ClusterFields, FieldCoverage, too_few_fields
from podconform.engine.result import AdmissionResult, Findings
from podconform.engine.sweep import FieldSweep, Refusals, with_other_values
from podconform.engine.trial import Fate, Trial, Trials, fate_of, is_about_the_pod, judge
from podconform.kube.api import Api, ApiError, Denial, FailedCall
from podconform.kube.calls import Calls, read_calls
from podconform.pods.changes import Change, Kind
from podconform.pods.choice import marks_of
from podconform.pods.generation.bisection import Batch, Bisected
from podconform.review.hooks import Hook, Namespace

ENOUGH = 0.5  # of the paths that a new pod may have; Pod Security's `restricted` alone rules out a third
_NAMED = re.compile(r'webhook "([^"]+)"')
_MAX_PATHS = 8
# All that is known of a mutator that only the metrics show. With a condition, only they can say that it was called.
_ANYTHING = {
    "rules": [{"operations": ["CREATE"], "apiGroups": ["*"], "resources": ["*"]}],
    "matchConditions": [{"expression": "unknown"}],
    "failurePolicy": "Ignore",
}


class Skipped(Exception):
    """Why a scenario shows nothing."""

    def __init__(self, reason: str, error: ApiError | None = None) -> None:
        super().__init__(reason)
        self.error = error


class Observer:
    def __init__(self, api: Api, hooks: Sequence[Hook], owns: Sequence[str] = (), denies: Sequence[str] = ()) -> None:
        self._api, self._listed, self._denies = api, hooks, denies
        self.unlisted: list[Hook] = []  # from Kubernetes 1.37 on, an API server can load them from files
        self.fields = ClusterFields(api)
        self._built_in = BuiltInPlugins(api)
        self.finder = LossFinder(owns)
        self._all_batches: list[Batch] = []
        self._batches: dict[object, list[Batch]] = {}  # by namespace and kind, without what its policies refuse
        self._hanging: dict[frozenset[Hook], str] = {}
        self.coverage = FieldCoverage(self.fields, ())
        self._current: tuple[Scenario, TemplateSender] | None = None
        self._counts = self._count()
        self.notes: list[str] = []
        self.doubts: dict[Hook, str] = {}  # from scenarios that were skipped
        self._counts_policies = (minor_of(api.server_version()) or 0) >= POLICIES.since

    def sender(self, scenario: Scenario) -> TemplateSender:
        """The same one until another scenario begins, as it remembers its controls."""
        if not self._current or self._current[0] is not scenario:
            self._current = scenario, TemplateSender(self._api, self.fields, scenario, self._denies)
        return self._current[1]

    def batches(self, scenario: Scenario) -> list[Batch]:
        """The fields that are sent. Once one scenario has been observed, without those that its namespace refuses."""
        self._all_batches = self._all_batches or with_other_values(self.sender(scenario), scenario.pod)
        return self._batches.get((scenario.namespace.name, scenario.workload), self._all_batches)

    def met(self, scenario: Scenario) -> frozenset[Hook]:
        """The listed mutators whose rules and selectors it meets."""
        asking = (hook for hook in self._listed if asks_for(hook, scenario.workload))
        return frozenset(hook for hook in asking if hook.may_see(scenario.namespace, scenario.pod))

    def glance(self, scenario: Scenario) -> frozenset[str]:
        """What is changed in its pod alone, for two requests. Raises Skipped."""
        try:
            return marks_of(self._changes(scenario, self._send_first(scenario)))
        except ApiError as error:
            raise self._skipped(scenario, error) from None

    def changes_and_losses(self, scenario: Scenario) -> tuple[list[Change], list[Change]]:
        """Of its pod alone. Raises Skipped."""
        try:
            result = self._send_first(scenario)
            return self._changes(scenario, result), self.finder.losses(self.sender(scenario), result, scenario.pod)
        except ApiError as error:
            raise self._skipped(scenario, error) from None

    def observe(self, scenario: Scenario) -> Observation:
        """Raises Skipped."""
        try:
            return self._observe(scenario, self.sender(scenario), self._send_first(scenario))
        except ApiError as error:
            if self._named_in(error):
                gaps = dict.fromkeys(self.met(scenario), f"for {scenario.title}: {error}")
                seen = Observation(scenario.title, gaps=gaps)
                self._judge_refusal(Trial(scenario.title, fate_of(error, self._denies), str(error), error=error), seen)
                if seen.crashes:
                    return seen
            raise self._skipped(scenario, error) from None

    def _skipped(self, scenario: Scenario, error: ApiError) -> Skipped:
        suspects = self._named_in(error) if isinstance(error, FailedCall) else []
        if (
            error.status == 422
            and not (isinstance(error, Denial) or "is forbidden" in str(error))
            and self._has_control(scenario)
        ):
            suspects = list(self.met(scenario))
        self.doubts |= dict.fromkeys(suspects, f"{scenario.title} fails with it in the path: {error}")
        if not is_about_the_pod(error):  # asking again would only take as long again
            self._hanging[frozenset(self._named_in(error)) or self.met(scenario)] = str(error)
        return Skipped(str(error), error)

    def _has_control(self, scenario: Scenario) -> bool:
        """A workload has none: its kind may refuse what is valid in a pod."""
        try:
            return not scenario.workload and bool(self.sender(scenario).control(scenario.finish(scenario.pod)))
        except ApiError:
            return False

    def _send_first(self, scenario: Scenario) -> AdmissionResult:
        met = self.met(scenario)
        for hanging, reason in self._hanging.items():
            if hanging <= met:
                raise Skipped(reason)
        result, seconds = self.sender(scenario).send(scenario.finish(scenario.pod)), scenario.control.pace.seconds
        late = {hook for hook in met if hook.fails_open and seconds >= hook.seconds}
        if late and (calls := self._calls_since_last()) is not None:
            late = {hook for hook in late if calls[hook.name].failed_open}
        if late:
            who = f"one of {names(late)}" if len(late) > 1 else names(late)
            reason = f"{who} hangs: a pod waited {seconds:.0f} s, and it failed open"
            self._hanging[frozenset(late)] = reason
            self.doubts |= dict.fromkeys(late, f"for {scenario.title}: {reason}")
            raise Skipped(reason)
        return result

    def _changes(self, scenario: Scenario, result: AdmissionResult) -> list[Change]:
        """Without those of the API server's own plugins, which leave a template alone."""
        return result.changes if scenario.workload else self._built_in.by_others(result)

    def _observe(self, scenario: Scenario, sender: TemplateSender, first: AdmissionResult) -> Observation:
        def is_mutated(result: AdmissionResult) -> bool:
            return bool(self._changes(scenario, result))

        sweeper = FieldSweep(sender, scenario.pod, scenario.finish)
        sweep = sweeper.run(is_mutated if is_mutated(first) else None, self.batches(scenario), parents=True)
        by_policy = {
            reason: groups for reason, groups in sweep.rejected.items() if self._is_policy(sweep.fates[reason])
        }
        self._learn(scenario, sweep.valid, by_policy)

        # Once more, with no refusal among them, so that the metrics can be compared with their number.
        crowded = scenario.crowded(sender)
        admitted, results, seconds = [first, *(result for _, result in crowded.admitted), *sweep.results], [], 0.0
        earlier = self._calls_since_last() or {}
        for result in admitted:
            results.append(sender.result(result.sent, result.control, sender.admit(result.sent)))
            seconds = max(seconds, scenario.control.pace.seconds)
        if (calls := self._calls_since_last()) is not None:
            for name, count in earlier.items():
                calls[name] += Calls(failed_open=count.failed_open)
        seen = self._who_answered(scenario, results, calls)
        self.coverage.add(results)

        marks = partial(self._changes, scenario)
        seen.base, seen.marks, seen.seconds = (
            scenario.base,
            marks_of(marks(first)) & marks_of(marks(results[0])),
            seconds,
        )
        seen.losses = [loss for r in results for loss in self.finder.losses(sender, r, scenario.pod)]
        seen.mutated = FieldCoverage(self.fields, filter(is_mutated, results)).share >= ENOUGH
        coverage = FieldCoverage(self.fields, results)
        alone, sent = sum(map(is_mutated, results)) if len(seen.called) == 1 else 0, len(coverage.coverage.sent)
        seen.ledger += [Mutator(hook.name, len(results), changed=alone, fields=sent) for hook in seen.answered]
        if shortfall := too_few_fields(coverage.share, coverage, ENOUGH):
            seen.gaps |= dict.fromkeys(seen.answered, f"in {scenario.namespace.name}, {shortfall}")
            seen.answered = frozenset()
        for each in sweep.trials(self.fields.pod_with):
            if each.reason not in by_policy:
                self._judge_refusal(each, seen)
        for each in crowded:
            if each.fate not in (Fate.ADMITTED, Fate.LEFT_OUT) and not self._is_policy(each):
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
        """Only a crash, or a policy's error, is its failure for certain: a live cluster's network may lose a call."""
        findings = Findings()
        # Where fields are lost, that explains why others make a pod invalid.
        for hook in self._named_in(refusal.error) or (() if seen.losses else seen.called):
            failure = judge(Trials([refusal]), findings, hook.name)
            if refusal.fate != Fate.REFUSED:
                has_failed = refusal.fate == Fate.UNANSWERED
                seen.ledger.append(Mutator(hook.name, failed=int(has_failed), denied=int(not has_failed)))
            is_its_own = isinstance(refusal.error, FailedCall if hook.policy else Denial)
            if failure and refusal.fate == Fate.UNANSWERED and is_its_own:
                seen.crashes.setdefault(hook, failure)
            elif doubt := failure or "".join(findings.doubts[-1:]):
                seen.doubts.setdefault(hook, " ".join(doubt.split()))
        self.notes += [" ".join(warning.split()) for warning in findings.warnings]

    def _who_answered(
        self, scenario: Scenario, results: list[AdmissionResult], calls: dict[str, Calls] | None
    ) -> Observation:
        # One webhook may add the label that leads to the next.
        pods = list({repr(labels_of(pod)): pod for result in results for pod in (result.sent, result.stored)}.values())
        known = {hook.name for hook in (*self._listed, *self.unlisted)}
        others = [name for name, count in (calls or {}).items() if name not in known and count.made >= len(results)]
        self.unlisted += [Hook(UNLISTED, _ANYTHING | {"name": name}) for name in others]
        asking = [hook for hook in (*self._listed, *self.unlisted) if asks_for(hook, scenario.workload)]
        possible = [hook for hook in asking if any(hook.may_see(scenario.namespace, pod) for pod in pods)]
        certain = [hook for hook in possible if _must_see(hook, scenario.namespace, pods)]
        if calls is not None and any(calls[hook.name].made < len(results) for hook in certain):
            calls = None  # they came from another API server than the pods went to
        seen = Observation(scenario.title, workload=scenario.workload)
        for hook in possible:
            namesakes = sum(other.name == hook.name for other in possible)  # the metrics lump them together
            if calls is not None and (own := calls[hook.name]).failed_open:
                seen.doubts[hook] = f"it failed open, so pods bypass it: {own}"
                seen.ledger.append(Mutator(hook.name, failed=own.failed_open))
            elif (hook in certain and not hook.fails_open) or (
                calls is not None and calls[hook.name].answered >= namesakes * len(results)
            ):
                seen.answered |= {hook}
            elif hook.policy and not self._counts_policies:
                seen.gaps[hook] = f"before Kubernetes 1.{POLICIES.since}, no metric shows that a policy ran"
            elif calls is not None:
                seen.gaps[hook] = "its conditions let too few of the pods through; give one that it wants with --pod"
            else:
                seen.gaps[hook] = "only the API server's /metrics can show that it answered, and they could not be used"
        uncounted = {hook for hook in possible if hook.policy and not self._counts_policies}
        seen.called = seen.answered | uncounted | {h for h in possible if calls is None or calls[h.name].answered}
        return seen

    def _learn(self, scenario: Scenario, valid: Bisected, by_policy: Refusals) -> None:
        refused, namespace = [group for groups in by_policy.values() for group in groups], scenario.namespace.name
        out = {sample for group in refused for sample in group}
        kept: list[Batch] = [[sample for sample in batch if sample not in out] for batch in valid.kept]
        self._batches.setdefault((namespace, scenario.workload), kept)
        if refused:
            paths = abridged(self.fields.paths_of(refused), _MAX_PATHS)
            self.notes.append(f"Policy in {namespace} refuses {paths}, which is no damage: {next(iter(by_policy))}")

    def _is_policy(self, refusal: Trial[Any]) -> bool:
        """Pod Security, a quota, or a validating webhook or policy."""
        is_forbidden = isinstance(refusal.error, Denial) or "is forbidden" in refusal.reason
        return is_forbidden and not self._named_in(refusal.error)

    def _named_in(self, error: ApiError | None) -> list[Hook]:
        named = [error.webhook] if isinstance(error, Denial | FailedCall) else _NAMED.findall(str(error))
        return [hook for hook in (*self._listed, *self.unlisted) if hook.name in named]

    def _count(self) -> dict[str, Calls] | None:
        try:
            return read_calls(self._api, ignored={hook.name for hook in self._listed if hook.fails_open})
        except ApiError:  # many users may not read them
            return None

    def _calls_since_last(self) -> dict[str, Calls] | None:
        before, self._counts = self._counts, None if self._counts is None else self._count()
        if before is None or self._counts is None:
            return None
        return defaultdict(Calls, {name: count - before[name] for name, count in self._counts.items()})


def _must_see(hook: Hook, namespace: Namespace, pods: Sequence[Json]) -> bool:
    """A binding with no parameters may be skipped, and before 1.34 no metric counts a policy."""
    return not hook.policy and all(hook.must_see(namespace, pod) for pod in pods)
