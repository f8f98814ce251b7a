"""Makes other people's text safe to show."""

import re

# Escape codes and their like act on a terminal, reorder a line, or are not allowed in XML or UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """The text with each control character spelt out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def diff_side(line: str) -> str:
    """`removed` or `added` for a line of a diff in a failure's message."""
    return {"- ": "removed", "+ ": "added"}.get(line.lstrip()[:2], "")
