"""`podconform gate`: one release verdict from several runs' reports."""

from argparse import Namespace
from pathlib import Path

from rich.console import Console

from podconform.common.errors import CannotTell
from podconform.common.redaction import redact
from podconform.plugin.options import local_target
from podconform.plugin.plan import named_target
from podconform.reporting.gate import Decision, decide, required_versions
from podconform.reporting.github import annotate
from podconform.reporting.identity import commit_named, head, identify
from podconform.reporting.report import TargetIdentity
from podconform.reporting.stored import read_reports
from podconform.reporting.terminal import EXIT_STYLES, print_text
from podconform.reporting.verdict import gaps_of

_LEVELS = {"FAILED": "error", "REFUSED": "error", "warned": "warning", "waived": "notice"}


def wanted_identity(options: Namespace) -> TargetIdentity:
    """What the reports must be of."""
    if reference := options.target or local_target():
        wanted = identify(named_target(reference, options))
    elif options.values or options.set or options.set_string or options.checks:
        raise CannotTell("--values, --set and --checks are laid over a target; name it with --target")
    else:
        wanted = TargetIdentity("", "", head(Path()))
    if options.commit is not None:
        wanted.commit = commit_named(options.commit)
    return wanted


def gate(
    paths: list[Path],
    require: str | None,
    allow_embedded: bool,
    wanted: TargetIdentity | None = None,
    strict: bool = False,
) -> int:
    required = None if require is None else required_versions(require)
    reports = read_reports(paths)
    if wanted and not wanted.commit and any(report.target.commit for report in reports) and _in_work_tree():
        raise CannotTell("git cannot tell which commit this work tree is at; name it with --commit")
    decision = decide(reports, required, allow_embedded, wanted, strict)

    console = Console()
    if decision.required:
        origin = " (what the reports hold; name versions with --require)" if required is None else ""
        print_text(console, f"Required: {', '.join(decision.required)}{origin}")
    for word, lines, style in (
        ("judged", decision.judged, ""),
        ("ok", decision.accepted, "green"),
        ("warned", decision.warnings, "yellow"),
        ("waived", decision.waived, "yellow"),
        ("ignored", decision.ignored, "dim"),
        ("REFUSED", decision.refusals, "yellow"),
        ("FAILED", decision.failures, "red"),
    ):
        for line in lines:
            # Marked, so that a report's text cannot pose as a line of ours.
            print_text(console, f"{word:8}" + redact(line).replace("\n", "\n        | "), style)
            if word in _LEVELS:
                annotate(console, _LEVELS[word], f"podconform gate: {word.lower()}", line)
    print_text(console, f"{_conclusion(decision)}{gaps_of(decision.checks)}.", EXIT_STYLES[decision.exit_code])
    return decision.exit_code


def _conclusion(decision: Decision) -> str:
    if decision.exit_code == 1:
        return f"Gate closed: {'a check failed' if decision.failures else 'with --strict, a warning is a failure'}"
    if decision.exit_code == 2:
        return "Gate closed: these reports cannot show that the target conforms"
    return "Gate passed, with waivers" if decision.waived else "Gate passed"


def _in_work_tree() -> bool:
    """For when git is missing, or refuses another user's folder."""
    return any((folder / ".git").exists() for folder in (Path.cwd(), *Path.cwd().parents))
