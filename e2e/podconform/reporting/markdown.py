"""`summary.md`: the report in brief, for a CI job's summary page."""

import re

from podconform.core.report import Report
from podconform.core.text import printable
from podconform.core.verdict import verdict
from podconform.reporting import overview

# GitHub drops a summary of more than 1 MiB.
_MOST_ITEMS = 40
_LONGEST_TEXT = 1_000
_MARKS = {"passed": "✅ ", "partial": "☑️ ", "failed": "❌ ", "error": "⚠️ ", "waived": "☑️ "}


def render_markdown(report: Report) -> str:
    blocks = [f"## {_inline(report.target.name)}: {verdict(report)}", f"{overview.totals(report).capitalize()}."]
    blocks += [f"**Incomplete:** {_inline(caveat)}" for caveat in overview.caveats(report)]
    if report.results:
        blocks += [_table(report), overview.LEGEND]
    blocks += [f"### Error {_inline(run.label)}\n\n{_fenced(run.error)}" for run in report.runs if run.error]
    failures = [
        f"### Failed {_inline(f'{check.id} [{run.label}]')}\n\n{_fenced(check.message or check.requirement)}"
        + (f"\n\nAgain: {_inline(check.again)}" if check.again else "")
        for run, check in overview.failures(report)
    ]
    blocks += _first(failures)
    for title, remarks in overview.sections(report).items():
        blocks += [f"### {title}", "\n".join(_first([f"- {_inline(str(remark))}" for remark in remarks]))]
    return "\n\n".join(blocks) + "\n"


def _table(report: Report) -> str:
    rows = [["Group", *(_inline(run.label) for run in report.runs)], ["---"] * (1 + len(report.runs))]
    for group in overview.groups(report):
        cells = (overview.cell(run, group) for run in report.runs)
        rows.append([_inline(group), *(_MARKS.get(cell.state, "") + cell.text for cell in cells)])
    return "\n".join("| " + " | ".join(text.replace("|", r"\|") for text in row) + " |" for row in rows)


def _first(items: list[str]) -> list[str]:
    rest = len(items) - _MOST_ITEMS
    return items[:_MOST_ITEMS] + ([f"- {rest} more in `report.html`"] if rest > 0 else [])


def _inline(text: str) -> str:
    """A code span, since escaping alone does not stop GitHub from making links, mentions and emoji."""
    text = " ".join(_shortened(text).split())
    ticks = _ticks_around(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _fenced(text: str) -> str:
    text = _shortened(text).rstrip()
    fence = _ticks_around(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _shortened(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}… (the rest is in report.html)"


def _ticks_around(text: str, least: int) -> str:
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
