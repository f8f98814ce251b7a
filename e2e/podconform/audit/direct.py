"""Calls the mutators of one scenario one after another, and looks at the pod after each."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from podconform.audit.observer import ENOUGH, Observer
from podconform.audit.routes import Route
from podconform.audit.scenario import Scenario
from podconform.audit.verdicts import Observation
from podconform.common.errors import CannotTell
from podconform.common.mutators import Mutator
from podconform.common.objects import Json
from podconform.engine.fields import FieldCoverage
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import Detour, admitted_pod, builtin_fields
from podconform.engine.sweep import FieldSweep
from podconform.kube.api import ApiError
from podconform.pods.changes import Change, Kind
from podconform.pods.choice import marks_of
from podconform.pods.defaults import with_defaults, with_token
from podconform.pods.diff import diff_pods
from podconform.pods.generation.pods import batches
from podconform.pods.schema import FieldPath
from podconform.review.client import ask
from podconform.review.hooks import Hook, review_version
from podconform.review.protocol import Answer, Unanswered, Violation


class DirectObserver:
    def __init__(self, observer: Observer, hooks: Sequence[Hook], routes: Callable[[Hook], list[Route]]) -> None:
        """`hooks` are those that may be called, in the order in which the API server calls them."""
        self._observer, self._hooks, self._routes = observer, hooks, routes
        self._used: dict[Hook, Route] = {}
        self._unreached: dict[Hook, str] = {}  # with the reason
        self._answers: dict[tuple[Hook, str], Answer] = {}  # of one scenario
        self._slowest: dict[Hook, float] = {}
        self._remarks: list[str] = []

    @property
    def notes(self) -> list[str]:
        return [
            *(f"Called {hook.name} directly, by {route.name}." for hook, route in self._used.items()),
            *(f"Could not call {hook.name} directly: {why}" for hook, why in self._unreached.items()),
            *self._remarks,
        ]

    def tell_apart(self, scenario: Scenario, together: Observation) -> list[Observation]:
        """One for each webhook that could be called, and what is left of the one through the API server."""
        self._answers.clear()
        called = [hook for hook in self._hooks if hook in together.called and not scenario.workload]
        called = [hook for hook in called if not hook.policy or len(together.called) > 1]  # or it was alone already
        if not called:
            return [together]
        alone: dict[Hook, Observation] = {}
        harmless: list[Hook] = []  # each later webhook gets their output, which may be what triggers it
        again = [hook for hook in called if hook.entry.get("reinvocationPolicy") == "IfNeeded"]
        for turn, hook in enumerate(called + again):
            if turn >= len(called) and (hook not in harmless or hook is harmless[-1]):
                continue
            if not (seen := self._observe(scenario, hook, harmless)):
                continue
            harmless = [other for other in harmless if other is not hook] if seen.losses else [*harmless, hook]
            if seen := self._confirmed(hook, seen, together):
                alone[hook] = replace(seen, mutated=seen.mutated or (hook in alone and alone[hook].mutated))
        suspects = together.called - {hook for hook, seen in alone.items() if not seen.losses}
        if together.losses and not suspects:
            self._remarks.append(f"No webhook repeated the damage when it was called directly with {scenario.title}.")
            return [together]
        rest = replace(together, answered=together.answered - alone.keys())
        return [*alone.values(), replace(rest, called=suspects) if together.losses else rest]

    def _confirmed(self, hook: Hook, seen: Observation, together: Observation) -> Observation | None:
        """Match conditions may keep from it the very pods that it would damage, and only the API server can tell."""
        if not (seen.losses and (hook.policy or hook.entry.get("matchConditions"))):
            return seen
        lost = {change.field_path for change in together.losses}
        if confirmed := [change for change in seen.losses if change.field_path in lost]:
            return replace(seen, losses=confirmed)
        self._remarks.append(f"{hook.name} damages pods in direct calls, but none that its conditions let through.")
        return None

    def _observe(self, scenario: Scenario, hook: Hook, earlier: list[Hook]) -> Observation | None:
        """None if the webhook did not get enough of the fields."""
        sender = self._observer.sender(scenario)

        def handed_over(control: Json) -> Json:
            pod = with_token(with_defaults(control))
            for other in earlier:
                pod = self._call(scenario, other, pod)
            return pod

        def admit(pod: Json) -> Json:
            return self._call(scenario, hook, handed_over(sender.control(pod)))

        direct = Detour(sender, sender.control, admit)

        def is_mutated(result: AdmissionResult) -> bool:
            return bool(diff_pods(handed_over(result.control), result.stored))

        try:
            pod = scenario.finish(scenario.pod)
            given = handed_over(sender.control(pod))
            if not (hook.may_see(scenario.namespace, given) and self._reach(scenario, hook, given)):
                return None
            first = direct.send(pod)
            sweep = FieldSweep(direct, scenario.pod, scenario.finish)
            swept = sweep.run(is_mutated if is_mutated(first) else None, self._observer.batches(scenario), parents=True)
            results = [first, *(result for _, result in scenario.crowded(direct).admitted), *swept.results]
            later, refusals = ([], []) if hook.policy else self._later_fields(scenario, hook)
        except (ApiError, CannotTell) as error:
            self._remarks.append(f"The direct calls to {hook.name} stopped, for {scenario.title}: {error}")
            return None
        lost = [loss for r in results for loss in self._observer.finder.losses(sender, r, scenario.pod, direct=True)]
        if not lost and FieldCoverage(sender.fields, results).share < ENOUGH:
            self._remarks.append(f"{hook.name} refused too many of the direct calls, for {scenario.title}.")
            return None
        mutated = FieldCoverage(sender.fields, filter(is_mutated, results)).share >= ENOUGH
        sent = len(FieldCoverage(sender.fields, results).coverage.sent)
        seen = Observation(scenario.title, frozenset({hook}), frozenset({hook}), mutated, lost, base=scenario.base)
        seen.ledger = [Mutator(hook.name, answered=len(results), changed=sum(map(is_mutated, results)), fields=sent)]
        seen.marks, seen.later_losses = marks_of(diff_pods(given, first.stored)), later
        seen.later_refusals = refusals
        seen.seconds = self._slowest.pop(hook, 0)
        return seen

    def _later_fields(self, scenario: Scenario, hook: Hook) -> tuple[list[Change], list[str]]:
        """The losses and refusals, for fields that this cluster lacks or gates off and an upgrade will let through."""
        known, dropped = self._observer.coverage.coverage.all, self._observer.coverage.dropped

        def is_later(path: FieldPath) -> bool:
            return path not in known or path in dropped

        def control(pod: Json) -> Json:
            return with_token(with_defaults(pod))

        fields = builtin_fields()
        samples = [
            s for batch in fields.batches for s in batch if s.creatable and not s.is_invented and is_later(s.path)
        ]
        paths = {sample.path[:depth] for sample in samples for depth in range(2, len(sample.path) + 1)}
        sender = Detour(
            self._observer.sender(scenario), control, lambda pod: self._call(scenario, hook, control(pod)), fields
        )
        sweep = FieldSweep(sender, scenario.pod, scenario.finish).run(None, batches(samples))
        changes = [change for result in sweep.results for change in result.changes if change.kind == Kind.REMOVED]
        lost = [change for change in changes if change.field_path in paths and is_later(change.field_path)]
        return lost, [f"{each.name}: {each.reason}" for each in sweep.trials(fields.pod_with)]

    def _call(self, scenario: Scenario, hook: Hook, pod: Json) -> Json:
        """Raises ApiError for a pod that it refuses."""
        if not hook.may_see(scenario.namespace, pod):
            return pod
        if (key := (hook, json.dumps(pod))) not in self._answers:
            self._answers[key] = _review(scenario, hook, self._used[hook], pod)
            self._slowest[hook] = max(self._slowest.get(hook, 0), scenario.control.pace.seconds)
        return admitted_pod(hook.name, self._answers[key])

    def _reach(self, scenario: Scenario, hook: Hook, pod: Json) -> bool:
        """Each route is tried once, with this pod."""
        if hook in self._used or hook in self._unreached:
            return hook in self._used
        if (effects := hook.entry.get("sideEffects")) not in ("None", "NoneOnDryRun"):
            self._unreached[hook] = f"its sideEffects is {effects}, which forbids dry runs"
            return False
        failures = []
        for route in self._routes(hook):
            try:
                answer = _review(scenario, hook, route, pod)
            except CannotTell as error:
                answer = Unanswered(str(error))
            if not isinstance(answer, Unanswered | Violation):
                self._used[hook] = route
                return True
            failures.append(f"by {route.name}: {answer.reason}")
        self._unreached[hook] = "; ".join(failures)
        return False


def _review(scenario: Scenario, hook: Hook, route: Route, pod: Json) -> Answer:
    review = partial(ask, route.post, pod, pod["metadata"]["namespace"], review_version(hook.entry))
    return review() if hook.policy else scenario.control.pace.send(review)  # a policy's copy runs on this machine
