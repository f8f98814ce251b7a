"""The lines of a report's ledger."""

from collections.abc import Iterable
from dataclasses import dataclass

POLICY_PREFIX = "policy/"  # of a policy's name. No webhook's has a slash


@dataclass
class Mutator:
    """What one webhook or policy was shown to do."""

    name: str
    answered: int = 0  # calls
    failed: int = 0
    denied: int = 0
    changed: int = 0  # pods and workloads that it, and no other, is known to have changed
    fields: int = 0  # the paths of a Pod that it was sent
    finding: str = ""  # an audit's: `sound`, `damaging`, or `not tested` and why

    def __add__(self, other: "Mutator") -> "Mutator":
        counts = {key: getattr(self, key) + getattr(other, key) for key in ("answered", "failed", "denied", "changed")}
        return Mutator(
            self.name, finding=self.finding or other.finding, fields=max(self.fields, other.fields), **counts
        )

    def __str__(self) -> str:
        calls = f"{self.answered} calls answered, {self.failed} failed, {self.denied} denied"
        counts = f"{calls}; changed {self.changed} pods; was sent {self.fields} fields"
        return f"{self.name}: {self.finding} ({counts})" if self.finding else f"{self.name}: {counts}"


def summed(lines: Iterable[Mutator]) -> list[Mutator]:
    """One line for each name."""
    totals: dict[str, Mutator] = {}
    for line in lines:
        totals[line.name] = totals.get(line.name, Mutator(line.name)) + line
    return list(totals.values())
