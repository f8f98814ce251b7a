"""What GitHub shows of a report: the summary in Markdown, and annotations."""

import re
from collections.abc import Iterator

from rich.console import Console

from podconform.common.redaction import redact
from podconform.common.text import on_github, printable
from podconform.reporting import overview
from podconform.reporting.report import Report
from podconform.reporting.verdict import doubt_of, gaps_of, verdict

# GitHub drops a summary of more than 1 MiB.
_MOST_ITEMS = 40
_LONGEST_TEXT = 1_000
_MARKS = {"passed": "✅ ", "partial": "☑️ ", "failed": "❌ ", "error": "⚠️ ", "warned": "⚠️ ", "waived": "☑️ "}

_LONGEST_MESSAGE = 4000  # GitHub cuts a longer one


def render_markdown(report: Report) -> str:
    blocks = [f"## {inline(report.target.name)}: {verdict(report)}{gaps_of(report.results)}"]
    blocks += [f"{overview.totals(report).capitalize()}.", inline(overview.judged(report))]
    blocks += [f"**Incomplete:** {inline(caveat)}" for caveat in overview.caveats(report)]
    if report.results:
        blocks += [_table(report), overview.LEGEND]
    blocks += [f"### Error {inline(run.label)}\n\n{_shortly_fenced(run.error)}" for run in report.runs if run.error]
    failures = [
        f"### Failed {inline(f'{check.id} [{run.label}]')}\n\n{_shortly_fenced(check.message or check.requirement)}"
        + (f"\n\nAgain: {inline(check.again)}" if check.again else "")
        for run, check in overview.failures(report)
    ]
    blocks += _first(failures)
    for title, remarks in overview.sections(report).items():
        items = [
            _shortly_fenced(str(remark)) if title == "Waived" else f"- {inline(str(remark))}" for remark in remarks
        ]
        blocks += [f"### {title}", "\n".join(_first(items))]
    return "\n\n".join(blocks) + "\n"


def _table(report: Report) -> str:
    rows = [["Group", *(inline(run.label) for run in report.runs)], ["---"] * (1 + len(report.runs))]
    for group in overview.groups(report):
        cells = (overview.cell(run, group) for run in report.runs)
        rows.append([inline(group), *(_MARKS.get(cell.state, "") + cell.text for cell in cells)])
    return "\n".join("| " + " | ".join(text.replace("|", r"\|") for text in row) + " |" for row in rows)


def _first(items: list[str]) -> list[str]:
    rest = len(items) - _MOST_ITEMS
    return items[:_MOST_ITEMS] + ([f"- {rest} more in `report.html`"] if rest > 0 else [])


def inline(text: str) -> str:
    """A code span, since escaping alone does not stop GitHub from making links, mentions and emoji."""
    text = " ".join(_shortened(text).split())
    ticks = _ticks_around(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _shortly_fenced(text: str) -> str:
    return fenced(_shortened(text).rstrip())


def fenced(text: str, language: str = "text") -> str:
    fence = _ticks_around(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _shortened(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}… (the rest is in report.html)"


def _ticks_around(text: str, least: int) -> str:
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", text))])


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
