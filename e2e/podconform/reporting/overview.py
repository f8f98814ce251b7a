"""What every form of the report says, apart from how it looks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from textwrap import indent

from podconform.common.errors import NotRunCause
from podconform.reporting.report import CheckResult, Outcome, Report, Run
from podconform.reporting.verdict import doubts, tally, totals_of, was_lost

_CAUSES = {
    NotRunCause.NEEDS_KUBELET: "needs a kubelet",
    NotRunCause.PROVIDER: "this provider cannot run it",
    NotRunCause.DESELECTED: "deselected",
    NotRunCause.SETUP_FAILED: "set-up failed",
    NotRunCause.INTERRUPTED: "interrupted",
    NotRunCause.INCONCLUSIVE: "inconclusive",
    None: "no reason was given",
}
_MOST_NAMED = 8  # more checks than this with one reason are counted, not named

LEGEND = "N/M: N checks passed with no warning, of M that apply."


@dataclass(frozen=True)
class Cell:
    """One group on one version."""

    state: str  # an outcome, `partial` (some passed and some did not run), `warned`, `waived` or `error`
    text: str


@dataclass(frozen=True)
class Remark:
    """Something said once for all the versions of which it is true."""

    text: str
    versions: list[str]  # empty when it is true of all

    def __str__(self) -> str:
        return f"{self.text} [{', '.join(self.versions)}]" if self.versions else self.text


def groups(report: Report) -> list[str]:
    return list(dict.fromkeys(check.group for check in report.results))


def cell(run: Run, group: str) -> Cell:
    checks = [check for check in run.checks if check.group == group]
    counts = tally(checks)
    warned = sum(check.shown_as == "warned" for check in checks)
    share = f"{counts[Outcome.PASSED] - warned}/{len(checks) - counts[Outcome.UNSUPPORTED]}"
    if counts[Outcome.FAILED]:
        return Cell(Outcome.FAILED, f"{counts[Outcome.FAILED]} failed")
    if lost := [check for check in checks if was_lost(check)]:
        if all(check.cause == NotRunCause.INTERRUPTED for check in lost):
            return Cell("error", "stopped")
        return Cell("error", "inconclusive" if all(check.inconclusive for check in lost) else "error")
    if excused := sum(bool(check.waived) for check in checks):
        return Cell("waived", f"{excused} waived")
    if warned:
        return Cell("warned", share)
    if counts[Outcome.PASSED]:
        return Cell("partial" if counts[Outcome.NOT_RUN] else Outcome.PASSED, share)
    if counts[Outcome.UNSUPPORTED]:
        return Cell(Outcome.UNSUPPORTED, "unsupported")
    return Cell(Outcome.NOT_RUN, "not run")


def failures(report: Report) -> list[tuple[Run, CheckResult]]:
    return [(run, check) for run in report.runs for check in run.checks if check.fails_the_run]


def inconclusive(report: Report) -> list[tuple[Run, CheckResult]]:
    return [(run, check) for run in report.runs for check in run.checks if check.shown_as == "inconclusive"]


def waived(report: Report) -> list[tuple[Run, CheckResult]]:
    return [(run, check) for run in report.runs for check in run.checks if check.waived]


def waiver_of(check: CheckResult) -> str:
    until = f", until {check.waived_until}" if check.waived_until else ""
    return f"waived ({'inconclusive' if check.inconclusive else check.outcome}{until}): {check.waived}"


def judged(report: Report) -> str:
    return f"Judged: {report.target}, at {report.time}"


def totals(report: Report) -> str:
    return totals_of(report.results)


def caveats(report: Report) -> list[str]:
    """What keeps the verdict from being `conformant`, apart from failures."""
    return doubts(report) + (["some checks were deselected"] if any(c.deselected for c in report.results) else [])


def reason(check: CheckResult) -> str:
    """Why a check is unsupported or did not run."""
    return check.message or (_CAUSES[check.cause] if check.outcome == Outcome.NOT_RUN else "")


def diff_side(line: str) -> str:
    """`removed` or `added` for a line of a diff in a failure's message."""
    return {"- ": "removed", "+ ": "added"}.get(line.lstrip()[:2], "")


def sections(report: Report) -> dict[str, list[Remark]]:
    """All that qualifies the table of outcomes, by heading."""
    lines: dict[str, Callable[[Run], Iterable[str]]] = {
        "Inconclusive": lambda run: (f"{c.id}: {reason(c)}" for c in run.checks if c.shown_as == "inconclusive"),
        "Waived": lambda run: (_waived_finding(c) for c in run.checks if c.waived),
        "Warnings": lambda run: run.all_warnings,
        "Simulated": lambda run: run.simulated,
        "Unsupported": _unsupported,
        "Not run": _not_run,
        "Mutators": lambda run: map(str, run.mutators),
    }
    return {title: found for title, lines_of in lines.items() if (found := remarks(report, lines_of))}


def remarks(report: Report, lines_of: Callable[[Run], Iterable[str]]) -> list[Remark]:
    versions: dict[str, list[str]] = {}
    for run in report.runs:
        for line in dict.fromkeys(lines_of(run)):
            versions.setdefault(line, []).append(run.version)
    return [Remark(line, [] if len(where) == len(report.runs) else where) for line, where in versions.items()]


def _waived_finding(check: CheckResult) -> str:
    return f"{check.id} {waiver_of(check).removeprefix('waived ')}\n{indent(check.message, '  ')}".rstrip()


def _unsupported(run: Run) -> Iterable[str]:
    return (f"{c.group}: {reason(c) or 'unsupported'}" for c in run.checks if c.outcome == Outcome.UNSUPPORTED)


def _not_run(run: Run) -> Iterable[str]:
    by_reason: dict[str, list[CheckResult]] = {}
    for check in run.checks:
        if check.outcome == Outcome.NOT_RUN and not check.inconclusive:
            # A failed set-up is told once, by the run, and not again by each of its checks.
            brief = check.deselected or (run.error and was_lost(check))
            by_reason.setdefault(_CAUSES[check.cause] if brief else reason(check), []).append(check)
    for why, checks in by_reason.items():
        if len(checks) > _MOST_NAMED or checks[0].deselected:
            yield f"{len(checks)} of {len(run.checks)} checks: {why}"
        else:
            yield from (f"{check.id}: {why}" for check in checks)
