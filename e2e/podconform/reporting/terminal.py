"""The summary that ends a run in the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from podconform.common.redaction import redact, redacted
from podconform.common.text import printable, without_commands
from podconform.reporting import overview
from podconform.reporting.overview import diff_side
from podconform.reporting.report import Report
from podconform.reporting.verdict import Verdict, gaps_of, verdict

_STYLES = {"passed": "green", "partial": "green", "failed": "bold red", "error": "bold yellow"}
_STYLES |= {"warned": "yellow", "waived": "yellow"}
_VERDICT_STYLES = {Verdict.NOT_CONFORMANT: "red", Verdict.INCOMPLETE: "yellow"}
EXIT_STYLES = ("bold green", "bold red", "bold yellow")  # by exit code
_DIFF_STYLES = {"removed": "red", "added": "green"}


def print_summary(report: Report, console: Console) -> None:
    report = redacted(report)
    _print_problems(report, console)
    for title, remarks in overview.sections(report).items():
        print_text(console, f"\n{title}", "bold")
        for remark in remarks:
            print_text(console, str(remark), indent=2)
    if len({check.id for check in report.results if not check.deselected}) > 1 or len(report.runs) > 1:
        _print_table(report, console)
    result = verdict(report)
    print_text(console, f"\n{overview.judged(report)}", "dim")
    headline = f"{report.target.name}: {result} ({overview.totals(report)})"
    colour = _VERDICT_STYLES.get(result, "yellow" if gaps_of(report.results) else "green")
    print_text(console, headline, f"bold {colour}")
    for caveat in overview.caveats(report):
        print_text(console, caveat, indent=2)


def print_text(console: Console, text: str, style: str = "", indent: int = 0) -> None:
    """Print text as it is: never as markup, and never wrapped, so that a path or a command can be copied."""
    for line in map(without_commands, printable(redact(text)).split("\n")):
        shown = Text(" " * indent + line if line else "", style or _DIFF_STYLES.get(diff_side(line), ""))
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


def _print_table(report: Report, console: Console) -> None:
    asked_for = {check.group for check in report.results if not check.deselected}
    rows = {g: [overview.cell(run, g) for run in report.runs] for g in overview.groups(report) if g in asked_for}
    if not rows:
        return
    widths = [max(len(cell.text) for cell in column) for column in zip(*rows.values(), strict=True)]
    too_wide = max(map(len, rows)) + sum(2 + max(width, len("1.34")) for width in widths) > console.width
    short = {"unsupported": "n/a"} if too_wide else {}

    table = Table(box=None, pad_edge=False)
    table.add_column(Text(printable(", ".join(dict.fromkeys(run.provider for run in report.runs)))), overflow="fold")
    for run in report.runs:
        table.add_column(Text(printable(run.version)), justify="right", overflow="fold")
    for group, cells in rows.items():
        shown = (Text(short.get(cell.text, cell.text), _STYLES.get(cell.state, "dim")) for cell in cells)
        table.add_row(Text(without_commands(printable(group))), *shown)
    console.line()
    console.print(table)
    print_text(console, overview.LEGEND + (" n/a: unsupported." if too_wide else ""), "dim")
