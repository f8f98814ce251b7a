"""The field sweep, with proof from the API server's metrics that the webhook saw each pod."""

from collections.abc import Iterable
from dataclasses import dataclass

from podconform import (
    Admission,
    AdmissionResult,
    Findings,
    Inconclusive,
    Json,
    Trait,
    Trials,
    conclude,
    expect,
    merge_values,
    requires,
)
from podconform.checks.pod_fields.future_fields import expect_future_fields_kept
from podconform.engine.fields import ENOUGH, FieldCoverage, too_few_fields
from podconform.engine.sweep import FieldSweep, IsEngaged, Refusals, with_other_values
from podconform.engine.trial import judge
from podconform.pods.advice import explain_damage
from podconform.pods.generation.crowd import pods_with_shared_keys
from podconform.target.waivers import expect_no_damage, unwaived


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
        self._real: list[AdmissionResult] = []
        self._invalid: Refusals = {}
        self._trials = Trials[AdmissionResult]()

    def on_mutated_pods(self) -> SweepResult:
        """Only the fields of pods that the webhook did mutate count as covered."""
        self._admission.mutate(self._plain)
        results = self._sweep(self._target.mutated_pods, lambda result: result.is_mutated)
        return self._conclude(results, [result for result in results if result.is_mutated])

    def on_untouched_pods(self) -> SweepResult:
        """A generated field may itself trigger the webhook, so what it owns is no damage here either."""
        self._admission.pass_through(self._plain)
        # Finding the fields that trigger it, or keep a pod from it, reads the metrics at each step, so it comes second.
        for is_engaged in (None, lambda result: not result.is_mutated and bool(self._seen([result]))):
            results = self._sweep(self._target.untouched_pods or ({},), is_engaged)
            seen = self._seen([result for result in results if not result.is_mutated])
            if FieldCoverage(self._sender.fields, seen).share >= ENOUGH:
                break
        return self._conclude(results, seen)

    def _sweep(self, overlays: Iterable[Json], is_engaged: IsEngaged | None) -> list[AdmissionResult]:
        def base(overlay: Json) -> Json:
            return merge_values(self._admission.plain(overlay), {"metadata": {"name": "generated"}})

        sender = self._sender
        valid = FieldSweep(sender, base({})).valid(with_other_values(sender, base({})))  # once, not for each trigger
        sweeps = [FieldSweep(sender, base(overlay)).run(is_engaged, valid.kept, parents=True) for overlay in overlays]
        self._invalid |= valid.removed
        for sweep in sweeps:
            self._invalid |= sweep.valid.removed
            self._trials += sweep.trials(sender.fields.pod_with)
        # Once more, with no refusal among them, so that the metrics prove who was called.
        pods = [result.sent for sweep in sweeps for result in sweep.results]
        proven = self._admission.trial((f"generated pod {number}", pod) for number, pod in enumerate(pods, 1))
        if self._admission.environment.is_disposable and not self._admission.subject.skips_dry_runs:
            # It may do more to a real pod. These ask for the host's files, so only our own cluster stores them.
            real = self._admission.trial(((f"{name}, for real", r.sent) for name, r in proven.admitted), dry_run=False)
            self._trials += real
            self._real += [result for _, result in real.admitted]
        self._trials += proven
        if pods and len(proven.admitted) == len(proven):
            self._admission.expect_answered(proven.calls)
        return [result for _, result in proven.admitted]

    def _seen(self, results: list[AdmissionResult]) -> list[AdmissionResult]:
        """Those that reach the webhook: its selectors or conditions may exclude a generated field."""
        before = self._admission.count()
        for result in results:
            self._sender.admit(result.sent)
        calls = self._admission.count() - before
        is_one_each = calls.answered == len(results) and not self._sender.bypass.has_policies  # those run many times
        if is_one_each or (len(results) == 1 and calls.answered):
            return results
        if not calls.answered:
            return []
        return self._seen(results[: len(results) // 2]) + self._seen(results[len(results) // 2 :])

    def _conclude(self, results: list[AdmissionResult], counted: list[AdmissionResult]) -> SweepResult:
        fields, webhook = self._sender.fields, self._sender.webhook
        coverage = FieldCoverage(fields, counted)
        self._findings.note(f"Sent {coverage}, in {len(counted)} pods.")
        for title, lines in {
            "paths that were not covered": coverage.coverage.missing,
            "paths that no new pod may have, or only with a RuntimeClass": fields.not_creatable(),
            "paths that the cluster gates off": coverage.gated_off,
            "paths that the cluster refused": fields.describe(self._invalid),
        }.items():
            if lines:
                self._findings.attach(title, "\n".join(lines))

        failures = []
        if damage := [change for result in (*results, *self._real) for change in result.damage]:
            failures.append(
                unwaived(damage, explain_damage(webhook, damage, every_field_sent=coverage.share >= ENOUGH))
            )
        if refusals := judge(self._trials, self._findings, webhook):
            failures.append(refusals)
        return SweepResult("\n".join(failures).strip(), coverage)


def test_kept_on_mutated_pod(admission: Admission, findings: Findings) -> None:
    """A pod that the webhook mutates MUST be admitted with any valid field, and keep each that it does not own."""
    PodFields(admission, findings).on_mutated_pods().assert_intact()


def test_kept_on_untouched_pod(admission: Admission, findings: Findings) -> None:
    """A pod that the webhook sees and leaves MUST be admitted with any valid field, and keep them all."""
    PodFields(admission, findings).on_untouched_pods().assert_intact()


def test_items_with_one_key_kept(admission: Admission, findings: Findings) -> None:
    """List items that share a key, such as one port for TCP and for UDP, MUST all be kept."""
    bases = [*(result.sent for result in admission.triggered()), *admission.untouched_pods()]
    trials = admission.trial(
        (f"a pod {words}", pod) for base in bases for words, pod in pods_with_shared_keys(base).items()
    )
    damage = [change for _, result in trials.admitted for change in result.damage]
    expect_no_damage(damage, explain_damage(admission.webhook, damage))
    conclude(trials, findings, admission.webhook)


@requires(Trait.WEBHOOK)
def test_future_fields_kept(admission: Admission, findings: Findings) -> None:
    """A pod with fields that no Kubernetes has yet MUST be admitted, and keep them all."""
    expect_future_fields_kept(admission, findings)
