"""What one report amounts to: its verdict, its exit code and the reasons for both."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from podconform.core.report import CheckResult, NotRunCause, Outcome, Report, Run

# The user chose these gaps, by naming a provider or a selection. Any other gap is an accident.
_CHOSEN_GAPS = {NotRunCause.NEEDS_KUBELET, NotRunCause.PROVIDER, NotRunCause.DESELECTED}


class Verdict(StrEnum):
    CONFORMANT = "conformant"
    NOT_CONFORMANT = "not-conformant"
    INCOMPLETE = "incomplete"


def verdict(report: Report) -> Verdict:
    if tally(report.results)[Outcome.FAILED]:
        return Verdict.NOT_CONFORMANT
    if doubts(report) or any(check.deselected for check in report.results):
        return Verdict.INCOMPLETE
    return Verdict.CONFORMANT


def exit_code(report: Report) -> int:
    if tally(report.results)[Outcome.FAILED]:
        return 1
    return 2 if doubts(report) else 0


def doubts(report: Report) -> list[str]:
    """Why the report cannot tell, a line for each version that has a reason."""
    if not report.runs:
        return ["nothing ran"]
    return [f"{run.label}: {doubt}" for run in report.runs if (doubt := doubt_of(run))]


def doubt_of(run: Run) -> str:
    counts = tally(run.checks)
    if run.error:
        return "set-up failed or was cut short"
    if lost := sum(map(was_lost, run.checks)):
        return f"{lost} of {len(run.checks)} checks could not run"
    return "" if counts[Outcome.PASSED] or counts[Outcome.FAILED] else "no check passed"


def was_lost(check: CheckResult) -> bool:
    """Whether the check should have run, and did not."""
    return check.outcome == Outcome.NOT_RUN and check.cause not in _CHOSEN_GAPS


def tally(checks: Iterable[CheckResult]) -> Counter[Outcome]:
    return Counter(Outcome(check.outcome) for check in checks)
