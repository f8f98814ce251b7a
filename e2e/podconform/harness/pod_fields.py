"""Generated pods, sent through one release beside their controls. All are dry runs, so none can ever run."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from podconform.cluster.api import FIELD_MANAGER
from podconform.cluster.waiting import expect
from podconform.core.generation.bisection import Batch
from podconform.core.objects import Json, merge_values
from podconform.core.pods.changes import explain
from podconform.core.pods.ownership import unowned
from podconform.harness.admission import Admission
from podconform.harness.examples import with_overlay
from podconform.harness.field_sweep import ClusterFields, FieldCoverage, FieldSweep, Trial
from podconform.harness.findings import Findings
from podconform.harness.release import CONTROL_MANAGER

# Of the paths that a new pod may have. Closed feature gates cost up to a tenth of them.
ENOUGH = 0.8
_MAX_REFUSALS = 12


@dataclass(frozen=True)
class SweepResult:
    harm: str  # what the webhook damaged or refused, or nothing
    reach: FieldCoverage

    @property
    def shortfall(self) -> str:
        return f"too few fields were put to the test to tell: {self.reach}; {ENOUGH:.0%} are needed"


class PodFields:
    def __init__(self, admission: Admission, findings: Findings) -> None:
        self._admission, self._findings = admission, findings
        self._target = admission.environment.target
        self._plain = admission.environment.examples.pod("plain")
        self._fields = ClusterFields(admission.environment.api)
        self._invalid: dict[str, list[Batch]] = defaultdict(list)
        self._refused: dict[str, list[Batch]] = defaultdict(list)

    def on_mutated_pods(self) -> SweepResult:
        """Only what travelled on a pod that the webhook did mutate counts as covered."""
        self._admission.mutate(self._plain)
        trials = self._trials(self._pods(self._target.mutated_pods, self._is_mutated))
        return self._conclude(trials, [trial for trial in trials if self._is_mutated(trial)])

    def on_untouched_pods(self) -> SweepResult:
        """A generated field may be a trigger in its own right, so what the webhook owns is no damage here either."""
        self._admission.pass_through(self._plain)
        # Seeking the fields that keep a pod from the webhook reads the metrics at each step, so it comes second.
        for is_engaged in (None, lambda trial: bool(self._seen([trial]))):
            trials = self._trials(self._pods(self._target.untouched_pods or ({},), is_engaged))
            seen = self._seen([trial for trial in trials if not self._is_mutated(trial)])
            if FieldCoverage(self._fields, seen).share >= ENOUGH:
                break
        return self._conclude(trials, seen)

    def _pods(self, parts: Iterable[Json], is_engaged: Callable[[Trial], bool] | None) -> list[Json]:
        valid = self._valid(self._sweep({}), self._fields.batches)  # once, so that no trigger repeats the search
        pods = []
        for sweep in map(self._sweep, parts):
            admitted = sweep.admitted(self._valid(sweep, valid))
            for reason, groups in admitted.removed.items():
                self._refused[reason] += groups
            pods += [trial.sent for trial in sweep.trials(admitted.kept, is_engaged)]
        return pods

    def _sweep(self, part: Json) -> FieldSweep:
        metadata = {"name": "generated", "namespace": self._admission.sandbox.namespace}
        base = merge_values(with_overlay(self._plain, part), {"metadata": metadata})
        return FieldSweep(self._fields, base, self._control, self._admit)

    def _valid(self, sweep: FieldSweep, batches: list[Batch]) -> list[Batch]:
        bisected = sweep.valid(batches)
        for reason, groups in bisected.removed.items():
            self._invalid[reason] += groups
        return bisected.kept

    def _trials(self, pods: list[Json]) -> list[Trial]:
        """All controls, then all pods, so that three readings of the metrics prove who was called."""
        before = self._admission.count()
        controls = [self._control(pod) for pod in pods]
        between = self._admission.count()
        expect(not (between - before).made, f"{self._admission.webhook} was called for a control pod")
        stored = [self._admit(pod) for pod in pods]
        if pods:
            self._admission.expect_answered(self._admission.count() - between)
        return list(map(Trial, pods, controls, stored))

    def _seen(self, trials: list[Trial]) -> list[Trial]:
        """Those that reach the webhook: a generated field may fall foul of its selectors or conditions."""
        before = self._admission.count()
        for trial in trials:
            self._admit(trial.sent)
        calls = self._admission.count() - before
        if calls.answered == len(trials) or (len(trials) == 1 and calls.answered):
            return trials
        if not calls.answered:
            return []
        return self._seen(trials[: len(trials) // 2]) + self._seen(trials[len(trials) // 2 :])

    def _conclude(self, trials: list[Trial], counted: list[Trial]) -> SweepResult:
        reach, webhook = FieldCoverage(self._fields, counted), self._admission.webhook
        self._findings.note(f"Sent {reach}, in {len(counted)} pods.")
        for title, lines in {
            "paths that were not covered": reach.coverage.missing,
            "paths that no new pod may have, or only with a RuntimeClass": self._fields.not_creatable(),
            "paths that the cluster gates off": reach.gated_off,
            "paths that the cluster refused": self._fields.describe(self._invalid),
        }.items():
            if lines:
                self._findings.attach(title, "\n".join(lines))

        harm = []
        if damage := [change for trial in trials for change in unowned(trial.changes, self._target.owns)]:
            harm.append(explain(webhook, damage, every_field_sent=reach.share >= ENOUGH))
        if refusals := self._fields.describe(self._refused):
            self._findings.attach("paths that were refused with the webhook in the path", "\n".join(refusals))
            harm.append(f"With {webhook} in the path, valid pods with these fields were refused:")
            harm += [f"  {line}" for line in refusals[:_MAX_REFUSALS]]
        return SweepResult("\n".join(harm), reach)

    def _is_mutated(self, trial: Trial) -> bool:
        return len(unowned(trial.changes, self._target.owns)) < len(trial.changes)

    def _control(self, pod: Json) -> Json:
        return self._admit(pod, CONTROL_MANAGER)

    def _admit(self, pod: Json, manager: str = FIELD_MANAGER) -> Json:
        return self._admission.environment.api.create(pod, dry_run=True, manager=manager)
