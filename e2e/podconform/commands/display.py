"""Follows a run in the terminal: a line for each check, and a live bar with each cluster's state."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from podconform.core.report import CheckResult, NotRunCause, Report
from podconform.reporting.terminal import print_text

_STYLES = {
    "passed": "green",
    "warned": "yellow",
    "failed": "bold red",
    "inconclusive": "bold yellow",
    "waived": "yellow",
}


class Display:
    """A pytest plugin. With no terminal it prints the lines alone."""

    def __init__(self, console: Console, verbose: bool = False) -> None:
        self.report: Report | None = None
        self.selected: int | None = None
        self.has_checked = False
        self._last_progress = ""
        self._console, self._verbose = console, verbose
        columns = SpinnerColumn(), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()
        self._bar = Progress(
            *columns,
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_interactive,
        )
        self._task = self._bar.add_task("collecting checks", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def pytest_podconform_selected(self, count: int) -> None:
        self.selected = count
        self._bar.update(self._task, total=count)

    def pytest_podconform_progress(self, version: str, message: str) -> None:
        line = f"[{version}] {message}"
        if line != self._last_progress:  # lanes start together, and say the same
            print_text(self._console, line, "cyan")
        self._last_progress = line
        self._bar.update(self._task, description=line[:50])

    def pytest_podconform_checked(self, version: str, result: CheckResult) -> None:
        self._bar.update(self._task, advance=1, description="checking")
        line, style = f"[{version}] {result.shown_as} {result.id}", _STYLES.get(result.shown_as)
        self.has_checked |= bool(style)
        if self._verbose and result.cause != NotRunCause.SETUP_FAILED:
            print_text(self._console, f"{line} ({result.seconds:.1f} s)", style or "dim")
            for text in filter(None, _details(result)):
                print_text(self._console, text.rstrip(), indent=4)
        elif style:  # the summary gives the reasons for the others, once each
            print_text(self._console, line, style)

    def pytest_podconform_finished(self, report: Report) -> None:
        self.report = report


def _details(result: CheckResult) -> list[str]:
    evidence = [f"--- {title} ---\n{text}" for title, text in result.evidence.items()] if result.waivable else []
    return [result.requirement, result.message, *result.warnings, *result.notes, *evidence]
