"""What a run found: the model of `conformance.json`."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

from podconform.common.errors import NotRunCause
from podconform.common.mutations import Mutations
from podconform.common.mutators import Mutator
from podconform.common.versions import minor_of

SCHEMA = 1
REPORT_FILE = "conformance.json"
REPORT_NAMES = "conformance*.json"  # what the gate looks for in a folder
# The providers of reports that `run` did not write.
OTHER_COMMANDS = ("probe", "audit")


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNSUPPORTED = "unsupported"
    NOT_RUN = "not-run"


@dataclass
class CheckResult:
    id: str
    group: str
    outcome: Outcome
    requirement: str = ""
    message: str = ""  # why it failed, is unsupported or did not run
    cause: NotRunCause | None = None
    warnings: list[str] = field(default_factory=list)  # advice that is not a MUST
    notes: list[str] = field(default_factory=list)  # what it measured, such as field coverage
    evidence: dict[str, str] = field(default_factory=dict)
    again: str = ""  # the command that repeats it
    seconds: float = 0.0
    waived: str = ""  # the target's reason for accepting this failure, or that the check is inconclusive
    waived_until: str = ""  # the waiver's last day, if it has one

    @property
    def waivable(self) -> bool:
        """A check that never ran, as after a failed set-up, is beyond any waiver."""
        return self.outcome == Outcome.FAILED or self.inconclusive

    @property
    def fails_the_run(self) -> bool:
        return self.outcome == Outcome.FAILED and not self.waived

    @property
    def deselected(self) -> bool:
        return self.outcome == Outcome.NOT_RUN and self.cause == NotRunCause.DESELECTED

    @property
    def inconclusive(self) -> bool:
        return self.outcome == Outcome.NOT_RUN and self.cause == NotRunCause.INCONCLUSIVE

    @property
    def shown_as(self) -> str:
        """The outcome as people read it."""
        if self.waived:
            return "waived"
        if self.outcome == Outcome.PASSED and self.warnings:
            return "warned"
        return "inconclusive" if self.inconclusive else self.outcome.replace("-", " ")


@dataclass
class Run:
    kubernetes: str  # the server's own version, or `v1.34` when it never started
    provider: str
    checks: list[CheckResult] = field(default_factory=list)
    real_nodes: bool = False
    simulated: list[str] = field(default_factory=list)
    tools: dict[str, str] = field(default_factory=dict)
    error: str = ""  # why set-up failed
    warnings: list[str] = field(default_factory=list)  # about the target file, and not from one check
    mutators: list[Mutator] = field(default_factory=list)  # the ledger
    mutations: Mutations | None = None  # None if they were not recorded

    @property
    def version(self) -> str:
        """`1.34` for `v1.34.3`."""
        minor = minor_of(self.kubernetes)
        return self.kubernetes if minor is None else f"1.{minor}"

    @property
    def all_warnings(self) -> list[str]:
        return [*self.warnings, *(f"{check.id}: {text}" for check in self.checks for text in check.warnings)]

    @property
    def label(self) -> str:
        return f"{self.version}, {self.provider}" if self.kubernetes else self.provider


@dataclass
class TargetIdentity:
    name: str
    digest: str
    commit: str = ""

    def __str__(self) -> str:
        return f"{self.name or 'an unnamed target'}, {f'commit {self.commit[:12]}' if self.commit else 'no commit'}"


@dataclass
class Report:
    target: TargetIdentity
    suite_version: str
    runs: list[Run] = field(default_factory=list)
    time: str = field(default_factory=lambda: datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))

    @property
    def results(self) -> list[CheckResult]:
        return [check for run in self.runs for check in run.checks]
