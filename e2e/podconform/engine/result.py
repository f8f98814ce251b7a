"""What became of one admitted pod, and what a check has to say beside its outcome."""

from dataclasses import dataclass, field
from functools import cached_property

from podconform.common.objects import Json
from podconform.kube.calls import Calls
from podconform.pods.advice import explain_damage
from podconform.pods.changes import Change, Kind, explain
from podconform.pods.diff import diff_pods
from podconform.pods.ownership import overlaps, unowned
from podconform.target.waivers import expect_no_damage


@dataclass
class Findings:
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    evidence: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)  # each makes the check inconclusive, unless it fails

    def warn(self, advice: str) -> None:
        """Advice that is not a MUST: it is reported, and the check still passes."""
        self.warnings.append(advice)

    def note(self, measurement: str) -> None:
        self.notes.append(measurement)

    def attach(self, title: str, text: str) -> None:
        self.evidence[title] = text


@dataclass(frozen=True)
class AdmissionResult:
    """An admitted pod, beside its control: the same pod with no webhook in the path."""

    webhook: str
    control: Json
    stored: Json
    calls: Calls  # empty in a sweep, which counts the calls for many pods at once
    owns: tuple[str, ...]
    sent: Json = field(default_factory=dict)

    @cached_property
    def changes(self) -> list[Change]:
        return diff_pods(self.control, self.stored)

    @property
    def damage(self) -> list[Change]:
        """The changes to fields that the webhook does not own."""
        return unowned(self.changes, self.owns)

    @property
    def is_mutated(self) -> bool:
        """Whether the webhook changed a field that it owns."""
        return len(self.damage) < len(self.changes)

    @property
    def explanation(self) -> str:
        if self.damage and self.owns:  # no pointer allows a change to a pod that it must leave alone
            return explain_damage(self.webhook, self.damage)
        return explain(self.webhook, self.changes)

    def assert_intact(self) -> None:
        """Fails if the webhook changed a field that it does not own."""
        if self.damage:
            expect_no_damage(self.damage, self.explanation)

    def assert_kept(self, pointer: str, is_kept: object) -> None:
        """Fails unless `is_kept`, whatever the webhook owns. What was lost at `pointer` is then the damage."""
        if not is_kept:
            lost = [change for change in self.changes if change.kind != Kind.ADDED and overlaps(pointer, change)]
            if not lost:
                raise AssertionError(self.explanation)
            expect_no_damage(lost, self.explanation)
