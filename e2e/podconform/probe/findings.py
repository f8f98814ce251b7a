"""What a probe found, its verdict, and the text that says so."""

import shlex
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from podconform.core.generation.coverage import Coverage
from podconform.core.generation.samples import INVENTED_FIELD
from podconform.core.pods.changes import Change, Kind, explain
from podconform.core.pods.schema import FieldPath
from podconform.core.report import Outcome
from podconform.core.text import one_line

_MAX_ITEMS = 12


class ProbeCheck(StrEnum):
    PROTOCOL = "protocol"
    FIELDS = "fields"
    ORDER = "order"
    IDEMPOTENCE = "idempotence"
    NAMESPACE = "namespace"


_REQUIREMENTS = {
    ProbeCheck.PROTOCOL: "each answer is a valid review, with a patch that applies",
    ProbeCheck.FIELDS: "only the fields that it owns change; existing keys and items survive",
    ProbeCheck.ORDER: "existing list items keep their order",
    ProbeCheck.IDEMPOTENCE: "its own output, sent again, does not change",
    ProbeCheck.NAMESPACE: "the namespace is taken from the request",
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

    def fail(self, check: ProbeCheck, pod: str, *lines: str) -> None:
        self.failures[check].setdefault(lines, []).append(pod)

    def outcome(self, check: ProbeCheck) -> Outcome:
        if self.failures.get(check) or self._damage_of(check):
            return Outcome.FAILED
        unproven = self.refusals or self.doubts or self.coverage.missing or not self.mutated
        return Outcome.NOT_RUN if unproven else Outcome.PASSED

    @property
    def exit_code(self) -> int:
        outcomes = {self.outcome(check) for check in ProbeCheck}
        return 1 if Outcome.FAILED in outcomes else 2 if Outcome.NOT_RUN in outcomes else 0

    def lines(self, webhook: str) -> list[str]:
        words = {Outcome.PASSED: "passed", Outcome.FAILED: "FAILED", Outcome.NOT_RUN: "unproven"}
        lines = []
        for check in ProbeCheck:
            lines.append(f"{words[self.outcome(check)]:9}{check}: {_REQUIREMENTS[check]}")
            lines += [f"  {line}" for line in self._details(check, webhook)]
        lines += [
            "",
            f"Sent {self.reviews} reviews; {self.mutated} were answered with a mutation.",
            f"Coverage: {self.coverage}, and {len(self.invented)} invented fields.",
        ]
        if self.mutated:
            lines.append(f"On mutated pods: {self.mutated_coverage}.")
        refused = [f"Refused {one_line(what, 600)}: {one_line(why)}" for what, why in self.refusals]
        lines += _capped(refused) + [one_line(line, 1000) for line in self.notes + self.doubts]
        return [*lines, "", self._conclusion()]

    def _damage_of(self, check: ProbeCheck) -> list[Change]:
        return [
            c for c in self.damage if check == (ProbeCheck.ORDER if c.kind == Kind.REORDERED else ProbeCheck.FIELDS)
        ]

    def _details(self, check: ProbeCheck, webhook: str) -> list[str]:
        lines = []
        if damage := self._damage_of(check):
            # Who drops one invented field drops hundreds, and those would bury the real ones.
            invented = [change for change in damage if INVENTED_FIELD in change.place.location]
            invented.sort(key=lambda change: len(change.place.location))
            shown = [change for change in damage if INVENTED_FIELD not in change.place.location] + invented[:3]
            every_field_sent = not self.coverage.missing and bool(self.invented)
            lines += explain(webhook, shown, every_field_sent=every_field_sent).split("\n")
            if invented:
                lines.append(f"{INVENTED_FIELD} stands for a field of a later version; {len(invented)} were damaged.")
            if check == ProbeCheck.FIELDS and all(change.kind != Kind.REMOVED for change in damage):
                lines.append(f"Nothing was lost. If it owns these, say so: {_allow_flags(damage)}")
        for (first, *rest), pods in list(self.failures.get(check, {}).items())[:_MAX_ITEMS]:
            others = f" and {len(pods) - 1} more" * (len(pods) > 1)
            lines += [f"For {one_line(pods[0])}{others}, {one_line(first)}", *rest]
        return lines

    def _conclusion(self) -> str:
        if self.exit_code == 1:
            return "Verdict: failed."
        if self.exit_code == 0:
            return "Verdict: passed."
        if self.refusals:
            return "Verdict: could not tell. A refusal is not damage, but what was refused is untested."
        return "Verdict: could not tell. No damage was seen, but the test was incomplete."


def _capped(lines: list[str]) -> list[str]:
    return lines[:_MAX_ITEMS] + [f"and {len(lines) - _MAX_ITEMS} more"] * (len(lines) > _MAX_ITEMS)


def _allow_flags(changes: list[Change]) -> str:
    """The narrowest pointers that would allow these changes on any pod."""
    pointers = {}
    for change in changes:
        escaped = change.pointer.split("/")[1:]
        steps = [
            "*" if isinstance(step, int) else text for step, text in zip(change.place.location, escaped, strict=True)
        ]
        if change.kind == Kind.ADDED and isinstance(change.place.location[-1], int):
            steps[-1] = "-"
        pointers["/" + "/".join(steps)] = True
    return " ".join(_capped([f"--allow {shlex.quote(one_line(pointer))}" for pointer in pointers]))
