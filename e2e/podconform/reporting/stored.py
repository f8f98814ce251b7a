"""Reads the reports of earlier runs, for the gate, for `diff` and for `run --last-failed`."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, TypeVar

from podconform.common.errors import CannotTell, NotRunCause
from podconform.common.mutations import Answer, Line, Mutation, Mutations
from podconform.common.mutators import Mutator
from podconform.common.objects import Json, dig
from podconform.common.versions import minor_of
from podconform.reporting.gate import StoredReport
from podconform.reporting.report import (
    OTHER_COMMANDS,
    REPORT_FILE,
    REPORT_NAMES,
    SCHEMA,
    CheckResult,
    Outcome,
    Run,
    TargetIdentity,
)
from podconform.reporting.verdict import was_lost
from podconform.target.model import Waiver

T = TypeVar("T")

MAX_BYTES = 64 * 2**20
_KINDS = {str: "text", list: "a list", dict: "an object", bool: "true or false", int: "a number"}


class _Defect(Exception):
    pass


def read_reports(paths: Sequence[Path]) -> list[StoredReport]:
    """The reports in these files and under these folders, each once."""
    reports = {os.path.realpath(report.source): report for path in paths for report in _reports_at(path)}
    return list(reports.values())


def parse_report(source: str, raw: bytes) -> StoredReport:
    report = StoredReport(source)
    try:
        _fill(report, _decode(raw))
    except _Defect as defect:
        report.defects.append(f"{source}: {defect}")
    return report


def _reports_at(path: Path) -> list[StoredReport]:
    if not os.path.isdir(path):  # noqa: PTH112 - unlike Path's, it never raises
        return [_read(path)]
    return list(_search(path)) or [_defective(path, f"there is no {REPORT_FILE} in or below this folder")]


def _search(folder: Path) -> Iterator[StoredReport]:
    errors: list[OSError] = []
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=errors.append, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        for path in (Path(parent, name) for name in sorted(files) if fnmatch(name, REPORT_NAMES)):
            # Opening a named pipe would wait for ever.
            yield _read(path) if os.path.isfile(path) else _defective(path, "not a regular file")  # noqa: PTH113
    yield from (_defective(error.filename, f"cannot be read: {error.strerror}") for error in errors)


def _read(path: Path) -> StoredReport:
    try:
        with path.open("rb") as file:
            return parse_report(str(path), file.read(MAX_BYTES + 1))
    except OSError as error:
        return _defective(path, f"cannot be read: {error.strerror}")


def _defective(path: Path, defect: str) -> StoredReport:
    return StoredReport(str(path), defects=[f"{path}: {defect}"])


def _decode(raw: bytes) -> Any:
    """Strict JSON, unlike users' files: a cut-off report might still be valid YAML."""
    if len(raw) > MAX_BYTES:
        raise _Defect(f"larger than the limit of {MAX_BYTES // 2**20} MiB")
    if not raw.strip():
        raise _Defect("the file is empty")
    try:
        return json.loads(raw, object_pairs_hook=_unique_keys)  # from bytes, it takes a BOM, UTF-16 and UTF-32
    except RecursionError:
        raise _Defect("nested too deeply to be a report") from None
    except ValueError as error:
        raise _Defect(f"cut off, or not JSON: {error}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:  # the second `outcome` would hide the first
            raise _Defect(f"the key {_shown(key)} appears twice in one object")
        found[key] = value
    return found


def _fill(report: StoredReport, document: Any) -> None:
    if not isinstance(document, dict) or "schema" not in document:
        raise _Defect("not a podconform report: it has no schema")
    if type(document["schema"]) is not int or document["schema"] != SCHEMA:
        raise _Defect(f"unknown schema {_shown(document['schema'])}; this podconform reads schema {SCHEMA}")
    if not (runs := _value(document, "runs", list)):
        raise _Defect("the report is empty: it has no runs")
    if all(dig(entry, "provider") in OTHER_COMMANDS for entry in runs):
        report.command = runs[0]["provider"]
    for index, entry in enumerate(runs):
        try:
            report.runs.append(run := _run(entry))
            _fill_checks(run, _value(entry, "checks", list))
        except _Defect as defect:
            report.defects.append(f"{report.source}: runs[{index}]: {defect}")
    report.verdict, report.time = _value(document, "verdict", str, ""), _value(document, "time", str, "")
    target = _value(document, "target", dict, {})
    report.target = TargetIdentity(*(_value(target, key, str, "") for key in ("name", "digest", "commit")))
    report.suite_version = _value(document, "suite_version", str, "")
    report.check_ids = _value(document, "check_ids", list, [])
    if not all(isinstance(name, str) for name in report.check_ids):
        report.check_ids = []
        raise _Defect("'check_ids' must hold only text")


def _run(entry: Any) -> Run:
    kubernetes = _value(entry, "kubernetes", str)
    if minor_of(kubernetes) is None and entry.get("provider") not in OTHER_COMMANDS:
        raise _Defect(f"{_shown(kubernetes)} is not a Kubernetes version")
    real_nodes, error = _value(entry, "real_nodes", bool, False), _value(entry, "error", str, "")
    run = Run(kubernetes, _value(entry, "provider", str), real_nodes=real_nodes, error=error, warnings=_warnings(entry))
    for line in _value(entry, "mutators", list, []):
        run.mutators.append(Mutator(_value(line, "name", str), failed=_value(line, "failed", int, 0)))
    if entry.get("mutations") is not None:
        run.mutations = read_mutations(_value(entry, "mutations", dict))
    return run


def read_mutations(entry: Json) -> Mutations:
    """Every key is needed: a lost one must not read as a pod that was left alone."""
    pods = [_mutation(pod) for pod in _value(entry, "pods", list)]
    return Mutations(
        _value(entry, "key", str), _value(entry, "direct", bool), pods, _value(entry, "pods_left_out", int)
    )


def _mutation(entry: Any) -> Mutation:
    texts = {key: _value(entry, key, str) for key in ("name", "pod", "pod_digest", "namespace", "digest")}
    answer = next((known for known in Answer if known == entry.get("answer")), Answer.UNKNOWN)
    lines = [
        Line(*(_value(line, key, str) for key in ("path", "before", "after", "digest")))
        for line in _value(entry, "lines", list)
    ]
    return Mutation(answer=answer, lines=lines, lines_left_out=_value(entry, "lines_left_out", int), **texts)


def _fill_checks(run: Run, entries: list[Any]) -> None:
    """Reads on past a bad entry, since a later one may be a failure."""
    first_defect = ""
    for index, entry in enumerate(entries):
        try:
            run.checks.append(_check(entry))
        except _Defect as defect:
            first_defect = first_defect or f"checks[{index}]: {defect}"
    if first_defect:
        raise _Defect(first_defect)


def _check(entry: Any) -> CheckResult:
    if (outcome := _value(entry, "outcome", str)) not in list(Outcome):
        raise _Defect(f"unknown outcome {_shown(outcome)}")
    cause = next((known for known in NotRunCause if known == entry.get("cause")), None)
    check = CheckResult(_value(entry, "id", str), _value(entry, "group", str), Outcome(outcome), cause=cause)
    if check.outcome == Outcome.PASSED:
        check.requirement = _value(entry, "requirement", str, "")
    check.warnings = _warnings(entry)
    if check.waivable and (waiver := _waiver(entry)):
        check.waived, check.waived_until = "" if waiver.has_expired else waiver.reason, str(waiver.expires or "")
        check.message = str(entry.get("message") or "")
    return check


def _warnings(entry: Json) -> list[str]:
    return [str(warning) for warning in _value(entry, "warnings", list, [])]


def _waiver(entry: Json) -> Waiver | None:
    """One that cannot be read covers nothing."""
    reason, expires = entry.get("waived"), None
    if "waiver" in entry:
        try:
            reason, expires = dig(entry, "waiver", "reason"), date.fromisoformat(dig(entry, "waiver", "expires"))
        except (TypeError, ValueError):
            return None
    return Waiver(reason.strip(), expires=expires) if isinstance(reason, str) and reason.strip() else None


def _value(entry: Any, key: str, kind: type[T], default: T | None = None) -> T:
    if not isinstance(entry, dict):
        raise _Defect("not an object")
    value = default if entry.get(key) is None else entry[key]
    if not isinstance(value, kind):
        raise _Defect(f"{key!r} is missing" if value is None else f"{key!r} must be {_KINDS[kind]}")
    return value


def _shown(value: Any) -> str:
    return f"({_KINDS[type(value)]})" if isinstance(value, list | dict) else f"{value!r:.40}"


@dataclass(frozen=True)
class LastFailed:
    target: str
    ids: list[str]
    versions: list[str]  # on which they failed


def last_failed(out: Path) -> LastFailed:
    """The checks that failed or were inconclusive, or else those that a run never reached. Waived ones are left."""
    (report,) = read_reports([out / REPORT_FILE])
    if report.command != "run" or report.defects:
        cause = report.defects[0] if report.defects else f"{report.source} is a report of `{report.command}`"
        raise CannotTell(f"--last-failed needs the report of an earlier run in --out: {cause}")
    lost = [(run, check) for run in report.runs for check in run.checks if check.fails_the_run or was_lost(check)]
    failed = [(run, check) for run, check in lost if check.waivable] or lost
    ids, versions = dict.fromkeys(check.id for _, check in failed), dict.fromkeys(run.version for run, _ in failed)
    return LastFailed(report.target.name, list(ids), list(versions))
