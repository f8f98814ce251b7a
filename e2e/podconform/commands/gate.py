"""`podconform gate`: one release verdict from several runs' reports."""

from pathlib import Path

from rich.console import Console

from podconform.common.redaction import redact
from podconform.reporting.gate import decide, required_versions
from podconform.reporting.github import annotate
from podconform.reporting.stored import read_reports
from podconform.reporting.terminal import print_text

_CONCLUSIONS = {
    0: ("Gate passed.", "bold green"),
    1: ("Gate closed: a check failed.", "bold red"),
    2: ("Gate closed: these reports cannot show that the target conforms.", "bold yellow"),
}
_LEVELS = {"FAILED": "error", "REFUSED": "error", "waived": "notice"}


def gate(paths: list[Path], require: str | None, allow_embedded: bool) -> int:
    required = None if require is None else required_versions(require, allow_embedded)
    decision = decide(read_reports(paths), required, allow_embedded)

    console = Console()
    if decision.required:
        origin = " (what the reports hold; name versions with --require)" if required is None else ""
        print_text(console, f"Required: {', '.join(decision.required)}{origin}")
    for word, lines, style in (
        ("ok", decision.accepted, "green"),
        ("waived", decision.waived, "yellow"),
        ("ignored", decision.ignored, "dim"),
        ("REFUSED", decision.refusals, "yellow"),
        ("FAILED", decision.failures, "red"),
    ):
        for line in lines:
            # One line each, so that a report's text cannot pose as a line of ours.
            print_text(console, f"{word:8}" + redact(line).replace("\n", " "), style)
            if word in _LEVELS:
                annotate(console, _LEVELS[word], f"podconform gate: {word.lower()}", line)
    has_waivers = decision.waived and not decision.exit_code
    print_text(
        console, *(("Gate passed, with waivers.", "bold green") if has_waivers else _CONCLUSIONS[decision.exit_code])
    )
    return decision.exit_code
