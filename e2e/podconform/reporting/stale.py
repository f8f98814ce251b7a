"""Removes an earlier run's reports, so that its pass cannot stand for a run that ends early.

It needs only the standard library: it runs before all else, and `make e2e` runs it before anything is installed.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from podconform.common.errors import CannotTell
from podconform.reporting.report import REPORT_FILE, REPORT_NAMES

DEFAULT_OUT = "reports"
ALLURE_FOLDER = "allure-results"
# Other tools write files of these names too, so ours are known by their content.
_OURS = {
    REPORT_FILE: rb'(?s)\A(?=.*"schema"\s*:).*"verdict"\s*:\s*"(conformant|not-conformant|incomplete)',
    "junit.xml": rb'\A<\?xml[^>]*>\s*<testsuites name="podconform ',
    "report.html": rb'<header class="[-a-z]+">\s*<p>podconform ',
    "summary.md": rb"\A## `.*`: (conformant|not-conformant|incomplete)",
}
_LIKE_OUT = re.compile(r"[-\u2013\u2014]+(o|ou|ot|ut|otu|uot|out[-\w]*)", re.IGNORECASE)  # web pages change dashes


def remove_reports(out: Path) -> None:
    try:
        for name in filter(lambda name: _is_ours(out / name), _OURS):
            (out / name).unlink()
        for path in (ours := _our_allure_files(allure := out / ALLURE_FOLDER)):
            path.unlink(missing_ok=True)
        if ours and not allure.is_symlink() and not any(allure.iterdir()):
            allure.rmdir()
    except OSError as error:
        raise CannotTell(f"cannot remove the earlier report {error.filename}: {error.strerror}") from None


def is_foreign(path: Path) -> bool:
    return os.path.lexists(path) and not _is_ours(path)


def expect_no_foreign_file(out: Path) -> None:
    """To leave ours unwritten instead would let CI take the other tool's file for this run's."""
    for name in filter(lambda name: is_foreign(out / name), _OURS):
        raise CannotTell(f"podconform did not write {out / name}, and will not replace it; move it, or change --out")


def is_named_as_a_report(path: Path) -> bool:
    return path.name in _OURS or path.match(REPORT_NAMES) or path.parent.name == ALLURE_FOLDER


def _is_ours(path: Path) -> bool:
    content = path.read_bytes() if path.is_file() else b""
    return bool(re.search(_OURS[path.name], content.replace(b"\0", b"")))  # the gate also reads UTF-16 and UTF-32


def _our_allure_files(folder: Path) -> list[Path]:
    """Every tool names these alike. Ours are the results of checks, their containers, and what both attach."""
    ours = {path: entry for path, entry in _entries(folder, "*-result.json") if _is_of_a_check(entry)}
    ids = [entry.get("uuid") for entry in ours.values()]
    for path, entry in _entries(folder, "*-container.json"):
        if isinstance(children := entry.get("children"), list) and any(child in ids for child in children):
            ours[path] = entry
    attached = re.findall(r'"source": "([-0-9a-f]+-attachment[.\w]*)"', json.dumps(list(ours.values())))
    return [*ours, *(folder / name for name in attached)]


def _entries(folder: Path, pattern: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in folder.glob(pattern):
        with suppress(ValueError, RecursionError, OSError):
            if path.is_file() and isinstance(entry := json.loads(path.read_bytes()), dict):
                yield path, entry


def _is_of_a_check(result: dict[str, Any]) -> bool:
    """By what every release has written: under pytest, our `version` parameter, and else the id as all its names."""
    name = str(result.get("name"))
    names = {"fullName": name, "historyId": name, "labels": [{"name": "suite", "value": name.partition("/")[0]}]}
    is_listed = "/" in name and names.items() <= result.items()
    return is_listed or '"name": "version", "value": "Version(minor=' in json.dumps(result.get("parameters"))


def remove_reports_named_in(arguments: Sequence[str], default: str | None = DEFAULT_OUT) -> None:
    """For a command line that may not parse: clears the folder of each `--out`, however misspelt, or the default."""
    named = [
        value
        for flag, value in _flags(arguments)
        if flag == "--out" or (_LIKE_OUT.fullmatch(flag) and Path(value).is_dir())
    ]
    for out in named or ([default] if default else []):
        remove_reports(Path(out))


def _flags(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        flag, *joined = re.split("[= ]", word, maxsplit=1)  # a space, where a script quoted both as one word
        if joined and joined[0]:
            yield flag, joined[0]
        elif not joined and following and not following.startswith("-"):
            yield flag, following


if __name__ == "__main__":
    remove_reports_named_in(sys.argv[1:])
