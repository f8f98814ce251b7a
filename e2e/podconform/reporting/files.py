"""The files that a run leaves in its output folder."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from podconform.core.errors import CannotTell
from podconform.core.objects import Json
from podconform.core.redaction import redacted
from podconform.core.report import REPORT_FILE, SCHEMA, Report
from podconform.core.verdict import ONLY_ADVICE, doubt_of, verdict
from podconform.reporting.html import render_html
from podconform.reporting.junit import render_junit
from podconform.reporting.markdown import render_markdown
from podconform.reporting.stale import ALLURE_FOLDER, remove_reports

__all__ = ["ALLURE_FOLDER", "clear_reports", "render_json", "write_reports"]


def render_json(report: Report) -> str:
    document: Json = {"schema": SCHEMA, "verdict": verdict(report), **dataclasses.asdict(report)}
    # Lets the gate notice a run that has lost some of its checks.
    document["check_ids"] = list(dict.fromkeys(check.id for check in report.results))
    for run, entry in zip(report.runs, document["runs"], strict=True):
        # An older gate takes any pass for proof, but refuses a run with an error or with deselected checks.
        if doubt_of(run) == ONLY_ADVICE and not any(check.deselected for check in run.checks):
            entry["error"] = ONLY_ADVICE
        for check in entry["checks"]:
            if not check["waived"]:
                del check["waived"]
    return json.dumps(document, indent=2) + "\n"


_RENDERERS: dict[str, Callable[[Report], str]] = {
    REPORT_FILE: render_json,
    "junit.xml": render_junit,
    "report.html": render_html,
    "summary.md": render_markdown,
}


def write_reports(report: Report, out: Path) -> None:
    report = redacted(report)
    with _output_folder(out):
        for name, render in _RENDERERS.items():
            _write_atomically(out / name, render(report))


def clear_reports(out: Path) -> None:
    """Make the folder, and remove what an earlier run left in it, so that a stale pass cannot stand for this run."""
    with _output_folder(out):
        remove_reports(out)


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
