"""Annotations, which GitHub Actions reads from a step's output and shows on the run and the pull request."""

from collections.abc import Iterator

from rich.console import Console

from podconform.core.redaction import redact
from podconform.core.report import Report
from podconform.core.text import on_github, printable
from podconform.core.verdict import doubt_of
from podconform.reporting import overview

_LONGEST_MESSAGE = 4000  # GitHub cuts a longer one


def annotate_report(report: Report, console: Console) -> None:
    for level, title, message in _annotations(report):
        annotate(console, level, title, message)


def annotate(console: Console, level: str, title: str, message: str) -> None:
    """Prints nothing outside GitHub Actions."""
    if on_github():
        title = _escaped(title).replace(":", "%3A").replace(",", "%2C")
        print(f"::{level} title={title}::{_escaped(message)}", file=console.file, flush=True)


def _annotations(report: Report) -> Iterator[tuple[str, str, str]]:
    for run, check in overview.failures(report) + overview.inconclusive(report):
        again = f"\nAgain: {check.again}" if check.again else ""
        yield "error", f"{check.id} {check.shown_as} [{run.label}]", (check.message or check.requirement) + again
    for run in report.runs:
        if (doubt := doubt_of(run)) and (run.error or not any(c.waivable and not c.waived for c in run.checks)):
            yield "error", f"podconform could not tell [{run.label}]", run.error or doubt
    sections = overview.sections(report)
    for level, title in ("warning", "Warnings"), ("notice", "Waived"):
        yield from ((level, f"podconform: {title.lower()}", str(remark)) for remark in sections.get(title, []))


def _escaped(text: str) -> str:
    text = printable(redact(text))[:_LONGEST_MESSAGE]
    return text.replace("%", "%25").replace("\n", "%0A")
