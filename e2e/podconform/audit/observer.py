"""Sends every field on one sort of pod to a live cluster, as dry runs, and works out which webhooks took part."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from podconform.audit.control import TemplateControl
from podconform.audit.hooks import Hook, Namespace
from podconform.audit.pods import by_webhooks, losses, within_policy
from podconform.audit.verdicts import Observation, names
from podconform.cluster.api import Api, ApiError
from podconform.cluster.webhook_calls import Calls, parse_calls, read_metrics
from podconform.core.generation.bisection import Batch, Bisected
from podconform.core.objects import Json
from podconform.core.pods.changes import Kind
from podconform.core.text import abridged
from podconform.harness.field_sweep import ClusterFields, FieldCoverage, FieldSweep, Trial, is_about_the_pod

_ENOUGH = 0.5  # of the paths that a new pod may have; Pod Security's `restricted` alone rules out a third
_NAMED = re.compile(r'webhook "([^"]+)"')
_MAX_PATHS = 8


class Skipped(Exception):
    """Why a scenario shows nothing."""


@dataclass(frozen=True)
class Scenario:
    title: str
    namespace: Namespace
    pod: Json
    control: TemplateControl


class Observer:
    def __init__(self, api: Api, hooks: Sequence[Hook]) -> None:
        self._api, self._hooks = api, hooks
        self._fields = ClusterFields(api)
        self._batches: dict[str, list[Batch]] = {}  # by namespace, without what its policies refuse
        self._hanging: dict[frozenset[Hook], str] = {}
        self._trials: list[Trial] = []
        self._counts = self._count()
        self.notes: list[str] = []

    @property
    def reach(self) -> FieldCoverage:
        return FieldCoverage(self._fields, self._trials)

    def observe(self, scenario: Scenario) -> Observation:
        """Raises Skipped."""
        met = frozenset(hook for hook in self._hooks if hook.may_see(scenario.namespace, scenario.pod))
        for hanging, reason in self._hanging.items():
            if hanging <= met:
                raise Skipped(reason)
        try:
            return self._observe(scenario, self._first_trial(scenario, met))
        except ApiError as error:
            if not is_about_the_pod(error):  # asking again would only take as long again
                self._hanging[frozenset(self._named_in(str(error))) or met] = str(error)
            raise Skipped(str(error)) from None

    def _first_trial(self, scenario: Scenario, met: frozenset[Hook]) -> Trial:
        pod = within_policy(scenario.pod)
        control, start = scenario.control(pod), time.monotonic()
        stored, seconds = self._admit(pod), time.monotonic() - start
        late = {hook for hook in met if hook.fails_open and seconds >= hook.entry.get("timeoutSeconds", 10)}
        if late and (calls := self._calls_since_last()):
            late = {hook for hook in late if calls[hook].failed_open}
        if late:
            reason = (
                f"{'one of ' * (len(late) > 1)}{names(late)} hangs: a pod waited {seconds:.0f} s, and it failed open"
            )
            self._hanging[frozenset(late)] = reason
            raise Skipped(reason)
        return Trial(pod, control, stored)

    def _observe(self, scenario: Scenario, first: Trial) -> Observation:
        sweep = FieldSweep(self._fields, scenario.pod, scenario.control, self._admit, within_policy)
        valid = sweep.valid(self._batches.get(scenario.namespace.name, self._fields.batches))
        admitted = sweep.admitted(valid.kept)
        by_policy = {reason: groups for reason, groups in admitted.removed.items() if self._is_policy(reason)}
        if scenario.namespace.name not in self._batches:
            self._learn(scenario.namespace.name, valid, by_policy)
        trials = [first, *sweep.trials(admitted.kept, _is_mutated if _is_mutated(first) else None)]

        # Once more, with no refusal among them, so that the metrics can be held against their number.
        self._calls_since_last()
        trials = [Trial(trial.sent, trial.control, self._admit(trial.sent)) for trial in trials]
        seen = self._who_answered(scenario, trials, self._calls_since_last())
        self._trials += trials

        seen.losses = [change for trial in trials for change in losses(trial.changes)]
        seen.mutated = FieldCoverage(self._fields, filter(_is_mutated, trials)).share >= _ENOUGH
        if (reach := FieldCoverage(self._fields, trials)).share < _ENOUGH:
            seen.gaps |= dict.fromkeys(seen.answered, f"in {scenario.namespace.name} it was sent only {reach}")
            seen.answered = frozenset()
        for reason in sorted(admitted.removed.keys() - by_policy.keys()):
            refusal = self._fields.describe({reason: admitted.removed[reason]})[0]
            # Where fields are lost, that explains why others make a pod invalid.
            for hook in self._named_in(reason) or (() if seen.losses else seen.called):
                seen.doubts.setdefault(hook, f"valid pods were refused, with {refusal}")
        for hook in set(scenario.control.watchers) & seen.called if reach.gated_off else ():
            gated = abridged(reach.gated_off, _MAX_PATHS)
            seen.doubts.setdefault(hook, f"it sees the controls too, so it, and no feature gate, may have lost {gated}")
        changed = [c.path for trial in trials for c in by_webhooks(trial.changes) if c.kind == Kind.CHANGED]
        if changed and not seen.losses:
            paths = abridged(sorted(set(changed)), _MAX_PATHS)
            self.notes.append(f"Values changed with {names(seen.called)} in the path: {paths}.")
        return seen

    def _who_answered(self, scenario: Scenario, trials: list[Trial], calls: dict[Hook, Calls] | None) -> Observation:
        # One webhook may add the label that leads to the next.
        pods = [pod for trial in trials for pod in (trial.sent, trial.stored)]
        possible = [hook for hook in self._hooks if any(hook.may_see(scenario.namespace, pod) for pod in pods)]
        certain = [hook for hook in possible if all(hook.must_see(scenario.namespace, pod) for pod in pods)]
        if calls and any(calls[hook].made < len(trials) for hook in certain):
            calls = None  # they came from another API server than the pods went to
        seen = Observation(scenario.title)
        for hook in possible:
            namesakes = sum(other.name == hook.name for other in possible)  # the metrics lump them together
            if calls and calls[hook].failed_open:
                seen.doubts[hook] = f"it failed open, so pods pass it by: {calls[hook]}"
            elif (hook in certain and not hook.fails_open) or (
                calls and calls[hook].answered >= namesakes * len(trials)
            ):
                seen.answered |= {hook}
            elif calls:
                seen.gaps[hook] = "its conditions let too few of the pods through; give one that it wants with --pod"
            else:
                seen.gaps[hook] = "only the API server's /metrics can show that it answered, and they could not be used"
        seen.called = frozenset(hook for hook in possible if not calls or calls[hook].answered or hook in seen.answered)
        return seen

    def _learn(self, namespace: str, valid: Bisected, by_policy: dict[str, list[Batch]]) -> None:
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

    def _admit(self, pod: Json) -> Json:
        return self._api.create(pod, dry_run=True)

    def _count(self) -> dict[Hook, Calls] | None:
        try:
            metrics = read_metrics(self._api)
            return {hook: parse_calls(metrics, [hook.name]) for hook in self._hooks}
        except ApiError:  # many users may not read them
            return None

    def _calls_since_last(self) -> dict[Hook, Calls] | None:
        before, self._counts = self._counts, self._counts and self._count()
        return before and self._counts and {hook: self._counts[hook] - before[hook] for hook in self._hooks}


def _is_mutated(trial: Trial) -> bool:
    return bool(by_webhooks(trial.changes))
