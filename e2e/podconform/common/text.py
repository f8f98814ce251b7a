"""Makes other people's text safe to show, and long lists short."""

import os
import re
from collections.abc import Mapping, Sequence

from podconform.common.redaction import redact

# Escape codes and their like act on a terminal, reorder a line, or are not allowed in XML or UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MAX_LINES = 12
_HEAD, _TAIL = 700, 200  # of a reason


def printable(text: str) -> str:
    """The text with each control character spelt out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def without_commands(line: str) -> str:
    """GitHub's runner obeys a line of output that starts with `::`, or holds `##[`."""
    return re.sub(r"^(\s*)::", r"\1\\x3a:", line).replace("##[", r"#\x23[") if on_github() else line


def one_line(text: str, limit: int = 300) -> str:
    """Someone else's text as one short line that cannot steer a terminal."""
    text = redact(text[: limit + 10_000])  # before the cut, which could leave half a secret that nothing recognises
    safe = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[: limit + 1])
    return safe if len(safe) <= limit else safe[: limit - 3] + "..."


def reasons_under(heading: str, reasons: Mapping[str, str]) -> str:
    return listed_under(heading, [f"{one_line(subject)}: {_both_ends(reason)}" for subject, reason in reasons.items()])


def listed_under(heading: str, lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MAX_LINES} more"] if len(lines) > _MAX_LINES else []
    return "\n  ".join([heading, *lines[:_MAX_LINES], *more])


def _both_ends(reason: str) -> str:
    """The API server quotes a long value before it says what is wrong with it."""
    line = one_line(reason, 50_000)
    return line if len(line) <= _HEAD + _TAIL else f"{line[:_HEAD]} ... {line[-_TAIL:]}"


def abridged(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
