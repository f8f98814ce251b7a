"""Removes an earlier run's reports, so that its pass cannot stand for a run that ends early.

It needs only the standard library: it runs before all else, and `make e2e` runs it before anything is installed.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from podconform.common.errors import CannotTell
from podconform.reporting.report import REPORT_FILE

DEFAULT_OUT = "reports"
ALLURE_FOLDER = "allure-results"
# Other tools write files of these names too, so ours are known by their content.
_OURS = {
    "junit.xml": rb'<testsuites name="podconform ',
    "report.html": rb"<p>podconform ",
    "summary.md": rb"\A## `.*`: (conformant|not-conformant|incomplete)",
}
_ALLURE_FILE = re.compile(r"[-0-9a-f]+-(result\.json|container\.json|attachment\.\w+)")
_LIKE_OUT = re.compile(r"[-\u2013\u2014]+(o|ou|ot|ut|otu|uot|out[-\w]*)", re.IGNORECASE)  # web pages change dashes


def remove_reports(out: Path) -> None:
    try:
        if (out / REPORT_FILE).is_file():
            (out / REPORT_FILE).unlink()
        for name, mark in _OURS.items():
            if (out / name).is_file() and re.search(mark, (out / name).read_bytes()):
                (out / name).unlink()
        allure = out / ALLURE_FOLDER
        for path in list(allure.glob("*")):
            if _ALLURE_FILE.fullmatch(path.name):
                path.unlink(missing_ok=True)
        if allure.is_dir() and not allure.is_symlink() and not any(allure.iterdir()):
            allure.rmdir()
    except OSError as error:
        raise CannotTell(f"cannot remove the earlier report {error.filename}: {error.strerror}") from None


def remove_reports_named_in(arguments: Sequence[str], default: str | None = DEFAULT_OUT) -> None:
    """For a command line that may not parse: clears the folder after `--out` or a misspelling of it, or the default."""
    named = [
        value
        for flag, value in _flags(arguments)
        if flag == "--out" or (_LIKE_OUT.fullmatch(flag) and Path(value).is_dir())
    ]
    if out := named[-1] if named else default:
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
