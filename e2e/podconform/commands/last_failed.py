"""`run --last-failed`: what the report in `--out` leaves to be mended."""

from dataclasses import dataclass
from pathlib import Path

from podconform.core.errors import CannotTell
from podconform.core.report import REPORT_FILE
from podconform.core.verdict import was_lost
from podconform.reporting.stored import read_reports


@dataclass(frozen=True)
class LastFailed:
    target: str
    ids: list[str]
    versions: list[str]  # on which they failed


def last_failed(out: Path) -> LastFailed:
    """The checks that failed or were inconclusive, or else those that a run never reached. Waived ones are left."""
    (report,) = read_reports([out / REPORT_FILE])
    if report.left_out or report.defects:
        cause = report.defects[0] if report.defects else f"{report.source} is a report of `{report.left_out}`"
        raise CannotTell(f"--last-failed needs the report of an earlier run in --out: {cause}")
    lost = [(run, check) for run in report.runs for check in run.checks if check.fails_the_run or was_lost(check)]
    failed = [(run, check) for run, check in lost if check.waivable] or lost
    ids, versions = dict.fromkeys(check.id for _, check in failed), dict.fromkeys(run.version for run, _ in failed)
    return LastFailed(report.target.name, list(ids), list(versions))
