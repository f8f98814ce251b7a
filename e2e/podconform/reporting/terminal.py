"""The summary that ends a run in the terminal."""

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from podconform.core.redaction import redacted
from podconform.core.report import Report
from podconform.core.verdict import Verdict, verdict
from podconform.reporting import overview
from podconform.reporting.text import printable

_STYLES = {"passed": "green", "partial": "green", "failed": "bold red", "error": "bold yellow"}
_VERDICT_STYLES = {Verdict.CONFORMANT: "green", Verdict.NOT_CONFORMANT: "red", Verdict.INCOMPLETE: "yellow"}
_DIFF_STYLES = {"- ": "red", "+ ": "green"}


def print_summary(report: Report, console: Console) -> None:
    report = redacted(report)
    _print_problems(report, console)
    for title, remarks in overview.sections(report).items():
        print_text(console, f"\n{title}", "bold")
        for remark in remarks:
            print_text(console, remark.text + (f" [{', '.join(remark.versions)}]" if remark.versions else ""), indent=2)
    if report.results:
        console.line()
        console.print(Padding(_table(report, console.width), 0, expand=False))
    result = verdict(report)
    headline = f"\n{report.target.name}: {result} ({overview.totals(report)})"
    print_text(console, headline, f"bold {_VERDICT_STYLES[result]}")
    for caveat in overview.caveats(report):
        print_text(console, caveat, indent=2)


def print_text(console: Console, text: str, style: str = "", indent: int = 0) -> None:
    """Print text as it is: never as markup, and never wrapped, so that a path or a command can be copied."""
    for line in printable(text).split("\n"):
        shown = Text(" " * indent + line if line else "", style or _DIFF_STYLES.get(line.lstrip()[:2], ""))
        console.print(shown, soft_wrap=True)


def _print_problems(report: Report, console: Console) -> None:
    for run, check in overview.failures(report):
        print_text(console, f"\nFAILED {check.id} [{run.label}]", "bold red")
        print_text(console, (check.message or check.requirement).rstrip(), indent=2)
        if check.again:
            print_text(console, f"Again: {check.again}", indent=2)
    for run in report.runs:
        if run.error:
            print_text(console, f"\nERROR [{run.label}]", "bold yellow")
            print_text(console, run.error.rstrip(), indent=2)


def _table(report: Report, width: int) -> Table:
    groups = overview.groups(report)
    cells = [[overview.cell(run, group) for run in report.runs] for group in groups]
    needed = max(map(len, groups)) + sum(2 + max(len(c.text) for c in column) for column in zip(*cells, strict=True))
    short = {"unsupported": "n/a"} if needed > width else {}
    shortened = any(cell.text in short for row in cells for cell in row)
    legend = "passed/applicable" + ("; n/a: unsupported" if shortened else "")
    providers = ", ".join(dict.fromkeys(run.provider for run in report.runs))

    table = Table(box=None, pad_edge=False, caption=legend, caption_justify="left", caption_style="dim")
    table.add_column(Text(printable(providers)), overflow="fold")
    for run in report.runs:
        table.add_column(Text(printable(run.version)), justify="right", overflow="fold")
    for group, row in zip(groups, cells, strict=True):
        shown = (Text(short.get(cell.text, cell.text), _STYLES.get(cell.state, "dim")) for cell in row)
        table.add_row(Text(printable(group)), *shown)
    return table
