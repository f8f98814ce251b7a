"""What a probe found, as the results of its checks."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from podconform.common.text import one_line
from podconform.engine.fields import Coverage, too_few_fields
from podconform.pods.advice import explain_damage
from podconform.pods.changes import Change, Kind
from podconform.pods.schema import FieldPath
from podconform.reporting.checklist import checklist, exit_code_of, result_of
from podconform.reporting.report import CheckResult, Outcome

_MAX_ITEMS = 12
NEVER_MUTATED = (
    "Never saw a mutation, and some webhooks damage only the pods that they mutate. "
    "Give a pod that triggers it with --pod."
)


class ProbeCheck(StrEnum):
    PROTOCOL = "protocol"
    FIELDS = "fields"
    ORDER = "order"
    IDEMPOTENCE = "idempotence"
    NAMESPACE = "namespace"
    REPEATABILITY = "repeatability"


REQUIREMENTS = {
    ProbeCheck.PROTOCOL: "Each answer MUST be a valid review, with a patch that applies.",
    ProbeCheck.FIELDS: "A pod MUST keep each field that the webhook does not own, and its own keys and items.",
    ProbeCheck.ORDER: "Existing list items MUST keep their order.",
    ProbeCheck.IDEMPOTENCE: "Its own output, sent again, MUST NOT change.",
    ProbeCheck.NAMESPACE: "The namespace SHOULD be taken from the request.",
    ProbeCheck.REPEATABILITY: "A pod MUST get the same answer again and after others, but for random names and times.",
}


@dataclass
class ProbeFindings:
    coverage: Coverage  # of the pods that it admitted
    mutated_coverage: Coverage
    reviews: int = 0
    mutated: int = 0
    invented: set[FieldPath] = field(default_factory=set)
    damage: list[Change] = field(default_factory=list)
    # Each failure's lines, to the pods that showed it.
    failures: dict[ProbeCheck, dict[tuple[str, ...], list[str]]] = field(default_factory=lambda: defaultdict(dict))
    refusals: list[tuple[str, str]] = field(default_factory=list)  # what was refused, and why
    doubts: list[str] = field(default_factory=list)  # other reasons why there can be no pass
    notes: list[str] = field(default_factory=list)
    warnings: dict[ProbeCheck, list[str]] = field(default_factory=lambda: defaultdict(list))

    def fail(self, check: ProbeCheck, pod: str, *lines: str) -> None:
        self.failures[check].setdefault(lines, []).append(pod)

    def results(self, webhook: str = "It") -> list[CheckResult]:
        results, doubts = [], self._doubts()
        for check in ProbeCheck:
            result = result_of(f"probe/{check}", REQUIREMENTS[check], self._failure(check, webhook), "\n".join(doubts))
            result.warnings = _capped(list(dict.fromkeys(self.warnings[check])))
            result.notes = self._notes() + (["\n".join(doubts)] if doubts and result.outcome == Outcome.FAILED else [])
            results.append(result)
        return results

    def outcome(self, check: ProbeCheck) -> Outcome:
        return self.results()[list(ProbeCheck).index(check)].outcome

    @property
    def exit_code(self) -> int:
        return exit_code_of(self.results())

    def lines(self, webhook: str) -> list[str]:
        return checklist(self.results(webhook))

    def _notes(self) -> list[str]:
        return [
            f"Sent {self.reviews} reviews; {self.mutated} were answered with a mutation.",
            f"Coverage: {self.coverage}, and {len(self.invented)} invented fields.",
            *([f"On mutated pods: {self.mutated_coverage}."] if self.mutated else []),
            *(one_line(note, 1000) for note in dict.fromkeys(self.notes)),
        ]

    def _doubts(self) -> list[str]:
        doubts = _capped([f"Refused {one_line(what, 600)}: {one_line(why)}" for what, why in self.refusals])
        if doubts:
            doubts.append("A refusal is not damage, but what was refused is untested.")
        mutated = self.mutated_coverage
        if shortfall := too_few_fields(len(mutated.sent) / len(mutated.all), f"{mutated} were on mutated pods"):
            doubts.append(f"{shortfall.capitalize()}." if self.mutated else NEVER_MUTATED)
        return doubts + [one_line(doubt, 1000) for doubt in self.doubts]

    def _failure(self, check: ProbeCheck, webhook: str) -> str:
        lines = []
        of_check = {Kind.REORDERED: ProbeCheck.ORDER}
        if damage := [change for change in self.damage if of_check.get(change.kind, ProbeCheck.FIELDS) == check]:
            every_field_sent = not self.coverage.missing and bool(self.invented)
            lines.append(explain_damage(webhook, damage, every_field_sent=every_field_sent, as_flags=True))
        for (first, *rest), pods in list(self.failures.get(check, {}).items())[:_MAX_ITEMS]:
            others = f" and {len(pods) - 1} more" if len(pods) > 1 else ""
            lines += [f"For {one_line(pods[0])}{others}, {one_line(first)}", *rest]
        return "\n".join(lines)


def _capped(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MAX_ITEMS else [*lines[:_MAX_ITEMS], f"and {len(lines) - _MAX_ITEMS} more"]
