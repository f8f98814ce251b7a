"""What one report amounts to: its verdict, its exit code and the reasons for both."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from podconform.common.catalogue import catalogue
from podconform.common.errors import NotRunCause
from podconform.reporting.report import CheckResult, Outcome, Report, Run

# The user chose these gaps, by naming a provider or a selection. Any other gap is an accident.
_CHOSEN_GAPS = {NotRunCause.NEEDS_KUBELET, NotRunCause.PROVIDER, NotRunCause.DESELECTED}
ONLY_ADVICE = "only SHOULDs passed, so no requirement was shown to hold"
STRICT = "With --strict, a warning is a failure."


class Verdict(StrEnum):
    CONFORMANT = "conformant"
    CONFORMANT_WITH_WAIVERS = "conformant-with-waivers"
    NOT_CONFORMANT = "not-conformant"
    INCOMPLETE = "incomplete"


def verdict(report: Report) -> Verdict:
    if any(check.fails_the_run for check in report.results):
        return Verdict.NOT_CONFORMANT
    if doubts(report) or any(check.deselected for check in report.results):
        return Verdict.INCOMPLETE
    return Verdict.CONFORMANT_WITH_WAIVERS if any(check.waived for check in report.results) else Verdict.CONFORMANT


def exit_code(report: Report, strict: bool = False) -> int:
    if any(check.fails_the_run for check in report.results) or (strict and has_warnings(report)):
        return 1
    return 2 if doubts(report) else 0


def has_warnings(report: Report) -> bool:
    return any(run.all_warnings for run in report.runs)


def doubts(report: Report) -> list[str]:
    """Why the report cannot tell, a line for each version that has a reason."""
    if not report.runs:
        return ["nothing ran"]
    return [f"{run.label}: {doubt}" for run in report.runs if (doubt := doubt_of(run))]


def doubt_of(run: Run) -> str:
    counts = tally(run.checks)
    if run.error:
        return "set-up failed or was cut short"
    if lost := [check for check in run.checks if was_lost(check)]:
        fate = "could not tell" if all(check.inconclusive for check in lost) else "could not run"
        return f"{len(lost)} of {len(run.checks)} checks {fate}"
    if failures := unexplained_failures(run):
        return failures
    if any(check.waived for check in run.checks) and any(check.deselected for check in run.checks):
        return ""  # the waived check may be all that was asked for, and no gate takes a selection
    if only_advice_passed(run):
        return ONLY_ADVICE
    return "" if counts[Outcome.PASSED] or counts[Outcome.FAILED] else "no check passed"


def unexplained_failures(run: Run) -> str:
    """Calls that failed between checks, as in set-up, so that no check answers for them."""
    failed = ", ".join(f"{mutator.failed} to {mutator.name}" for mutator in run.mutators if mutator.failed)
    is_explained = any(check.outcome == Outcome.FAILED for check in run.checks)
    return f"calls failed outside any check: {failed}" if failed and not is_explained else ""


def only_advice_passed(run: Run) -> bool:
    judged = [check for check in run.checks if check.outcome == Outcome.PASSED or check.fails_the_run]
    return bool(judged) and all(check.outcome == Outcome.PASSED and _is_advice(check) for check in judged)


def _is_advice(check: CheckResult) -> bool:
    """A report with only the fixed keys states no requirements, so ours are looked up."""
    requirement = check.requirement or next((known.requirement for known in catalogue() if known.id == check.id), "")
    words = set(re.findall(r"\w+", requirement))
    return "MUST" not in words and ("SHOULD" in words or bool(check.warnings))


def was_lost(check: CheckResult) -> bool:
    """Whether the check should have given an answer, and did not."""
    return check.outcome == Outcome.NOT_RUN and check.cause not in _CHOSEN_GAPS and not check.waived


def tally(checks: Iterable[CheckResult]) -> Counter[Outcome]:
    """Without those that are waived."""
    return Counter(Outcome(check.outcome) for check in checks if not check.waived)


def totals_of(checks: Iterable[CheckResult]) -> str:
    counts = Counter(check.shown_as for check in checks)
    order = ("passed", "warned", "failed", "inconclusive", "waived", "unsupported", "not run")
    return ", ".join(f"{counts[word]} {word}" for word in sorted(counts, key=order.index)) or "no checks"


def gaps_of(checks: Iterable[CheckResult]) -> str:
    """For the end of a headline: how many checks neither passed nor failed, though they apply."""
    gaps = [check for check in checks if check.shown_as not in ("passed", "failed", "unsupported")]
    return f" ({totals_of(gaps)})" if gaps else ""
