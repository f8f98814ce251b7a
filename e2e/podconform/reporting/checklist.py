"""The results of `probe` and `audit`: a line for each, and the same files as a run leaves."""

import uuid
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from rich.console import Console

from podconform.common.errors import NotRunCause
from podconform.common.mutators import Mutator
from podconform.common.redaction import redacted
from podconform.common.text import one_line
from podconform.reporting.github import annotate_report
from podconform.reporting.report import CheckResult, Outcome, Report, Run, TargetIdentity
from podconform.reporting.terminal import print_text
from podconform.reporting.verdict import STRICT, exit_code, gaps_of, has_warnings

_VERDICTS = ("passed", "failed", "could not tell")


def result_of(check_id: str, requirement: str, failure: str = "", doubt: str = "") -> CheckResult:
    """A failure outweighs a doubt, and a doubt outweighs a pass."""
    result = CheckResult(check_id, check_id.partition("/")[0], Outcome.PASSED, requirement, failure or doubt)
    if failure:
        result.outcome = Outcome.FAILED
    elif doubt:
        result.outcome, result.cause = Outcome.NOT_RUN, NotRunCause.INCONCLUSIVE
    return result


def report_of(
    command: str, results: list[CheckResult], mutators: Iterable[Mutator] = (), target: str = "", kubernetes: str = ""
) -> Report:
    run = Run(kubernetes, command, results, mutators=list(mutators))
    return Report(TargetIdentity(target, ""), version("podconform"), [run])


def exit_code_of(results: list[CheckResult], mutators: Sequence[Mutator] = ()) -> int:
    return exit_code(Report(TargetIdentity("", ""), "", [Run("", "", results, mutators=list(mutators))]))


def checklist(results: list[CheckResult], mutators: Sequence[Mutator] = ()) -> list[str]:
    """What many checks share, such as one reason for being inconclusive, is said once, at the end."""
    lines: list[str] = []
    shared = [text for result in results for text in _details(result)]
    shared = [text for text in dict.fromkeys(shared) if shared.count(text) == len(results) > 1]
    for result in results:
        word = "FAILED" if result.outcome == Outcome.FAILED else result.shown_as
        lines.append(f"{word:8} {one_line(result.id.partition('/')[2])}: {result.requirement}")
        lines += [f"  {line}" for text in _details(result) if text not in shared for line in text.split("\n")]
    lines += ["", *"\n".join(shared).split("\n")] if shared else []
    lines += ["", "Mutators", *(f"  {one_line(str(mutator), 1000)}" for mutator in mutators)] if mutators else []
    left_out = [result.message for result in results if result.deselected]
    return [
        *lines,
        "",
        " ".join([f"Verdict: {_VERDICTS[exit_code_of(results, mutators)]}{gaps_of(results)}.", *left_out]),
    ]


def write_all_reports(report: Report, out: Path) -> None:
    from podconform.reporting.files import ALLURE_FOLDER, write_reports

    write_reports(report, out)
    _write_allure(redacted(report).results, out / ALLURE_FOLDER)


def _details(result: CheckResult) -> Sequence[str]:
    return [text for text in (result.message, *result.warnings, *result.notes) if text]


def _write_allure(results: Iterable[CheckResult], folder: Path) -> None:
    from allure_commons import model2
    from allure_commons.logger import AllureFileLogger

    logger = AllureFileLogger(folder)
    for result in results:
        status = {Outcome.NOT_RUN: "broken", Outcome.UNSUPPORTED: "skipped"}.get(result.outcome, str(result.outcome))
        names = {"name": result.id, "fullName": result.id, "historyId": result.id, "description": result.requirement}
        details = model2.StatusDetails(message="\n".join(_details(result)))
        labels = [model2.Label("suite", result.group)]
        logger.report_result(
            model2.TestResult(uuid=str(uuid.uuid4()), status=status, statusDetails=details, labels=labels, **names)
        )


def final_code(report: Report, strict: bool) -> int:
    """The exit code. Where --strict sets it against the verdict, this says so."""
    if strict and has_warnings(report):
        print_text(Console(), STRICT, "bold red")
    return exit_code(report, strict)


def announce(report: Report, out: Path | None, strict: bool = False) -> int:
    if out:
        write_all_reports(report, out)
        print_text(Console(), f"Reports are in {out}")
    (run,) = redacted(report).runs
    print_text(Console(), "\n".join(checklist(run.checks, run.mutators)))
    annotate_report(report, Console())
    return final_code(report, strict)
