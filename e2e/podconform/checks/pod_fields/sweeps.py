"""The field sweep of one release, with proof from the API server's metrics that its webhook saw each pod."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from podconform.common.errors import Inconclusive
from podconform.common.objects import Json, merge_values
from podconform.common.waiting import expect
from podconform.deploy.examples import with_overlay
from podconform.engine.admission import Admission
from podconform.engine.fields import ENOUGH, FieldCoverage, too_few_fields
from podconform.engine.result import AdmissionResult, Findings
from podconform.engine.server_defaults import with_other_values
from podconform.engine.sweep import IsEngaged, Refusals, Sweep
from podconform.pods.advice import explain_damage

_MAX_REFUSALS = 12


@dataclass(frozen=True)
class SweepResult:
    failures: str  # what the webhook damaged or refused, or nothing
    coverage: FieldCoverage

    @property
    def shortfall(self) -> str:
        return too_few_fields(self.coverage.share, self.coverage)

    def assert_intact(self) -> None:
        expect(not self.failures, self.failures)
        if self.shortfall:
            raise Inconclusive(self.shortfall)


class PodFields:
    def __init__(self, admission: Admission, findings: Findings) -> None:
        self._admission, self._sender, self._findings = admission, admission.sender, findings
        self._target = admission.environment.target
        self._plain = admission.environment.examples.pod("plain")
        self._sweeps: list[Sweep] = []

    def on_mutated_pods(self) -> SweepResult:
        """Only the fields of pods that the webhook did mutate count as covered."""
        self._admission.mutate(self._plain)
        results = self._sweep(self._target.mutated_pods, lambda result: result.is_mutated)
        return self._conclude(results, [result for result in results if result.is_mutated])

    def on_untouched_pods(self) -> SweepResult:
        """A generated field may itself trigger the webhook, so what it owns is no damage here either."""
        self._admission.pass_through(self._plain)
        # Finding the fields that keep a pod from the webhook reads the metrics at each step, so it comes second.
        for is_engaged in (None, lambda result: bool(self._seen([result]))):
            results = self._sweep(self._target.untouched_pods or ({},), is_engaged)
            seen = self._seen([result for result in results if not result.is_mutated])
            if FieldCoverage(self._sender.fields, seen).share >= ENOUGH:
                break
        return self._conclude(results, seen)

    def _sweep(self, overlays: Iterable[Json], is_engaged: IsEngaged | None) -> list[AdmissionResult]:
        def base(overlay: Json) -> Json:
            metadata = {"name": "generated", "namespace": self._admission.sandbox.namespace}
            return merge_values(with_overlay(self._plain, overlay), {"metadata": metadata})

        sender = self._sender
        valid = sender.sweep(base({})).valid(with_other_values(sender, base({})))  # once, not for each trigger
        sweeps = [sender.sweep(base(overlay)).run(is_engaged, valid.kept) for overlay in overlays]
        self._sweeps += [Sweep([], valid, {}, {}, []), *sweeps]
        return self._proven([result.sent for sweep in sweeps for result in sweep.results])

    def _proven(self, pods: list[Json]) -> list[AdmissionResult]:
        """Sends all controls, then all pods, so that three readings of the metrics prove who was called."""
        before = self._admission.count()
        controls = [self._sender.control(pod) for pod in pods]
        between = self._admission.count()
        if (between - before).made and not self._sender.guard:
            raise Inconclusive(f"{self._sender.webhook} was called for a control pod")
        stored = [self._admission.store(pod, dry_run=True) for pod in pods]
        if pods:
            self._admission.expect_answered(self._admission.count() - between)
        return list(map(self._sender.result, pods, controls, stored))

    def _seen(self, results: list[AdmissionResult]) -> list[AdmissionResult]:
        """Those that reach the webhook: its selectors or conditions may exclude a generated field."""
        before = self._admission.count()
        for result in results:
            self._sender.admit(result.sent)
        calls = self._admission.count() - before
        if calls.answered == len(results) or (len(results) == 1 and calls.answered):
            return results
        if not calls.answered:
            return []
        return self._seen(results[: len(results) // 2]) + self._seen(results[len(results) // 2 :])

    def _conclude(self, results: list[AdmissionResult], counted: list[AdmissionResult]) -> SweepResult:
        fields, webhook = self._sender.fields, self._sender.webhook
        coverage = FieldCoverage(fields, counted)
        refusals = fields.describe(_merged(sweep.refused for sweep in self._sweeps))
        self._findings.note(f"Sent {coverage}, in {len(counted)} pods.")
        for denial in fields.describe_denials(_merged(sweep.denied for sweep in self._sweeps)):
            self._findings.warn(denial)
        for title, lines in {
            "paths that were not covered": coverage.coverage.missing,
            "paths that no new pod may have, or only with a RuntimeClass": fields.not_creatable(),
            "paths that the cluster gates off": coverage.gated_off,
            "paths that the cluster refused": fields.describe(_merged(s.valid.removed for s in self._sweeps)),
            "paths that were refused with the webhook in the path": refusals,
        }.items():
            if lines:
                self._findings.attach(title, "\n".join(lines))

        failures = []
        if damage := [change for result in results for change in result.damage]:
            failures.append(explain_damage(webhook, damage, every_field_sent=coverage.share >= ENOUGH))
        if refusals:
            failures.append(f"With {webhook} in the path, valid pods with these fields were refused:")
            failures += [f"  {line}" for line in refusals[:_MAX_REFUSALS]]
        return SweepResult("\n".join(failures), coverage)


def _merged(many: Iterable[Refusals]) -> Refusals:
    merged: Refusals = defaultdict(list)
    for refusals in many:
        for reason, groups in refusals.items():
            merged[reason] += groups
    return merged
