"""How `probe` and `audit` end."""

from pathlib import Path

from rich.console import Console

from podconform.common.redaction import redacted
from podconform.reporting.checklist import checklist, write_all_reports
from podconform.reporting.github import annotate_report
from podconform.reporting.report import Report
from podconform.reporting.terminal import print_text
from podconform.reporting.verdict import exit_code


def conclude(report: Report, out: Path | None) -> int:
    if out:
        write_all_reports(report, out)
        print_text(Console(), f"Reports are in {out}")
    print_text(Console(), "\n".join(checklist(redacted(report).results)))
    annotate_report(report, Console())
    return exit_code(report)
