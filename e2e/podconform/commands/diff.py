"""`podconform diff`: what two reports show of the same pods and checks."""

import os
from pathlib import Path

from rich.console import Console

from podconform.common.errors import CannotTell
from podconform.common.text import abridged, one_line, without_commands
from podconform.reporting.comparison import compare
from podconform.reporting.comparison_text import headline, render_comparison, sections
from podconform.reporting.gate import StoredReport
from podconform.reporting.report import REPORT_FILE
from podconform.reporting.stored import read_reports
from podconform.reporting.terminal import EXIT_STYLES, print_text


def diff(old_path: Path, new_path: Path, markdown: bool) -> int:
    old, new = _report_at(old_path), _report_at(new_path)
    found = compare(old.runs, new.runs)
    sources = [f"OLD: {_described(old)}", f"NEW: {_described(new)}"]
    if markdown:
        print(*map(without_commands, render_comparison(found, sources).splitlines()), sep="\n")
        return found.exit_code
    console = Console()
    print_text(console, "\n".join(map(one_line, sources)), "dim")
    for section in sections(found):
        print_text(console, f"\n{section.title}", "bold")
        print_text(console, "\n".join(section.lines), indent=2)
    print_text(console, f"\n{headline(found)}", EXIT_STYLES[found.exit_code])
    return found.exit_code


def _report_at(path: Path) -> StoredReport:
    """A downloaded artifact may have its report a folder further down."""
    is_here = os.path.isfile(path / REPORT_FILE)  # noqa: PTH113 - unlike Path's, it never raises
    report, *others = read_reports([path / REPORT_FILE if is_here else path])
    if others:
        raise CannotTell(f"{path} holds several reports; name one: {abridged([r.source for r in (report, *others)])}")
    if report.defects:
        raise CannotTell(report.defects[0])
    return report


def _described(report: StoredReport) -> str:
    return f"{report.target} [{'; '.join(run.label for run in report.runs)}], in {report.source}"
