"""`report.html`: one file, with no script and no outside request."""

from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from podconform.core.report import CheckResult, Report
from podconform.core.text import printable
from podconform.core.verdict import verdict, was_lost
from podconform.reporting import overview
from podconform.reporting.overview import diff_side


@dataclass
class _Row:
    """One check, with its result on each version."""

    requirement: str
    results: list[CheckResult | None]


def render_html(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    problems = overview.failures(report) + overview.inconclusive(report) + overview.waived(report)
    sections = overview.sections(report)
    for title in ("Inconclusive", "Waived"):  # they are among the problems, with their evidence
        sections.pop(title, None)
    if notes := overview.remarks(report, lambda run: (f"{c.id}: {note}" for c in run.checks for note in c.notes)):
        sections["Notes"] = notes
    page = environment.get_template("report.html").render(
        report=report,
        verdict=verdict(report),
        grid=_grid(report),
        problems=problems,
        sections=sections,
        tools=sorted({name for run in report.runs for name in run.tools}),
        overview=overview,
        was_lost=was_lost,
        diff_side=diff_side,
    )
    return printable(page)


def _grid(report: Report) -> dict[str, dict[str, _Row]]:
    grid: dict[str, dict[str, _Row]] = {}
    for column, run in enumerate(report.runs):
        for check in run.checks:
            row = grid.setdefault(check.group, {}).setdefault(check.id, _Row("", [None] * len(report.runs)))
            row.requirement = row.requirement or check.requirement
            row.results[column] = check
    return grid
