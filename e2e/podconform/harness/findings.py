"""What a check has to say beside its outcome."""

from dataclasses import dataclass, field


@dataclass
class Findings:
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    evidence: dict[str, str] = field(default_factory=dict)

    def warn(self, advice: str) -> None:
        """Advice that is not a MUST: it is reported, and the check still passes."""
        self.warnings.append(advice)

    def note(self, measurement: str) -> None:
        self.notes.append(measurement)

    def attach(self, title: str, text: str) -> None:
        self.evidence[title] = text
