"""The files that a run leaves in its output folder."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from jinja2 import Environment, PackageLoader, StrictUndefined

from podconform.common.errors import CannotTell
from podconform.common.objects import Json
from podconform.common.redaction import redacted
from podconform.common.text import abridged, printable
from podconform.reporting import overview
from podconform.reporting.github import render_markdown
from podconform.reporting.mutation_view import changes_shown
from podconform.reporting.overview import diff_side, reason, waiver_of
from podconform.reporting.report import REPORT_FILE, SCHEMA, CheckResult, Outcome, Report, Run
from podconform.reporting.stale import ALLURE_FOLDER, expect_no_foreign_file, is_foreign, remove_reports
from podconform.reporting.verdict import doubt_of, gaps_of, verdict, was_lost

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}

__all__ = ["ALLURE_FOLDER", "clear_reports", "render_json", "write_reports"]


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
    if notes := overview.remarks(report, _notes):
        sections["Notes"] = notes
    changes, pods_left_out = changes_shown(report)
    page = environment.get_template("report.html").render(
        report=report,
        verdict=verdict(report),
        gaps=gaps_of(report.results),
        changes=changes,
        pods_left_out=pods_left_out,
        abridged=abridged,
        grid=_grid(report),
        problems=problems,
        sections=sections,
        tools=sorted({name for run in report.runs for name in run.tools}),
        overview=overview,
        was_lost=was_lost,
        diff_side=diff_side,
        blocks_of=_blocks_of,
    )
    return printable(page)


def _notes(run: Run) -> Iterator[str]:
    """One that several checks share is said once."""
    checks: dict[str, list[str]] = {}
    for check in run.checks:
        for note in check.notes:
            checks.setdefault(note, []).append(check.id)
    return (f"{abridged(ids, 1)}: {note}" for note, ids in checks.items())


def _blocks_of(message: str) -> list[list[str]]:
    """Its words and its diffs, in turn."""
    return [list(lines) for _, lines in groupby(message.splitlines(), lambda line: bool(diff_side(line)))]


def _grid(report: Report) -> dict[str, dict[str, _Row]]:
    grid: dict[str, dict[str, _Row]] = {}
    for column, run in enumerate(report.runs):
        for check in run.checks:
            row = grid.setdefault(check.group, {}).setdefault(check.id, _Row("", [None] * len(report.runs)))
            row.requirement = row.requirement or check.requirement
            row.results[column] = check
    return grid


def render_junit(report: Report) -> str:
    root = Element("testsuites", name=f"podconform {report.target.name}")
    root.extend([_suite(run) for run in report.runs])
    if not report.runs:
        _add_run_error(SubElement(root, "testsuite", name="podconform"), "podconform", "nothing ran")
    for element in (root, *root):
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTED.items()}
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{printable(ElementTree.tostring(root, encoding="unicode"))}\n'


def _suite(run: Run) -> Element:
    suite = Element("testsuite", name=run.label, time=f"{sum(check.seconds for check in run.checks):.3f}")
    properties = SubElement(suite, "properties")
    facts = [("kubernetes", run.kubernetes), ("provider", run.provider), *run.tools.items()]
    facts += [("simulated", part) for part in run.simulated] + [("warning", text) for text in run.warnings]
    facts += [("mutator", str(mutator)) for mutator in run.mutators]
    for name, value in facts:
        SubElement(properties, "property", name=name, value=value)
    suite.extend([_case(run, check) for check in run.checks])
    # A version that cannot tell must not look green just because no check of it carries the error.
    if (doubt := doubt_of(run)) and suite.find(".//error") is None:
        _add_run_error(suite, run.label, run.error or doubt)
    return suite


def _case(run: Run, check: CheckResult) -> Element:
    case = Element("testcase", classname=check.group, name=f"{check.id} [{run.label}]", time=f"{check.seconds:.3f}")
    if check.waived:
        SubElement(case, "skipped", message=waiver_of(check)).text = check.message
    elif check.outcome == Outcome.FAILED:
        _add_result(case, "failure", check.message + (f"\nAgain: {check.again}" if check.again else ""))
    elif check.inconclusive:
        _add_result(case, "error", f"inconclusive: {reason(check)}")
    elif was_lost(check):
        _add_result(case, "error", run.error or reason(check))
    elif check.outcome != Outcome.PASSED:
        SubElement(case, "skipped", message=f"{check.outcome}: {reason(check)}")
    output = [f"Warning: {warning}" for warning in check.warnings] + check.notes
    output += [f"--- {name} ---\n{text}" for name, text in check.evidence.items()]
    if output:
        SubElement(case, "system-out").text = "\n".join(output)
    return case


def _add_run_error(suite: Element, label: str, text: str) -> None:
    _add_result(SubElement(suite, "testcase", classname="run", name=f"run [{label}]"), "error", text)


def _add_result(case: Element, tag: str, text: str) -> None:
    SubElement(case, tag, message=text.strip().partition("\n")[0]).text = text


def render_json(report: Report) -> str:
    document: Json = {"schema": SCHEMA, "verdict": verdict(report), **dataclasses.asdict(report)}
    # Lets the gate notice a run that has lost some of its checks.
    document["check_ids"] = list(dict.fromkeys(check.id for check in report.results))
    for entry in document["runs"]:
        for check in entry["checks"]:
            reason, expires = check.pop("waived"), check.pop("waived_until")
            if expires:  # the gate of 0.1.0 would take `waived` for ever
                check["waiver"] = {"reason": reason, "expires": expires}
            elif reason:
                check["waived"] = reason
    return json.dumps(document, indent=2) + "\n"


_RENDERERS: dict[str, Callable[[Report], str]] = {
    REPORT_FILE: render_json,
    "junit.xml": render_junit,
    "report.html": render_html,
    "summary.md": render_markdown,
}


def write_reports(report: Report, out: Path) -> None:
    commit, report = report.target.commit, redacted(report)
    if re.fullmatch("[0-9a-f]{40,64}", commit):  # the gate needs it, even if it is also a Helm value, such as a tag
        report.target.commit = commit
    with _output_folder(out):
        for name, render in _RENDERERS.items():
            if not is_foreign(out / name):  # another tool may have written it during the run
                _write_atomically(out / name, render(report))
        expect_no_foreign_file(out)


def clear_reports(out: Path) -> None:
    """Make the folder, and remove what an earlier run left in it, so that a stale pass cannot stand for this run."""
    with _output_folder(out):
        remove_reports(out)
        expect_no_foreign_file(out)


@contextmanager
def _output_folder(out: Path) -> Iterator[None]:
    try:
        out.mkdir(parents=True, exist_ok=True)
        if not os.access(out, os.W_OK):
            raise CannotTell(f"cannot write reports to {out}: the folder is not writable")
        yield
    except FileExistsError:
        raise CannotTell(f"cannot write reports to {out}: it is not a folder") from None
    except OSError as error:
        raise CannotTell(f"cannot write reports to {error.filename or out}: {error.strerror}") from error


def _write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
