"""Crashes that a webhook recovers from. If it then admits the pod as it came, only its log tells."""

import re
from collections.abc import Iterator

_PANIC = re.compile(
    r"(?i)\bpanic(?::| serving| recover)|\b(?:observed a|recovered from(?: a)?) panic|\bruntime error: |\bpanicked at"
)
_FRAME = re.compile(r"\s+at \S")  # Java, .NET and Node.js
_SEAM = 2000  # characters
_TRACEBACK = "Traceback (most recent call last):"
# A caller hung up, or a request to another server failed. Both are usually handled.
_NO_CRASH = re.compile(r"Connection|SSL|Broken ?[Pp]ipe|IOException|ApiException|ClientException|ECONN|EPIPE")


def since(before: str, after: str) -> str | None:
    """What a log has gained. A cluster may show only its end; None if that does not reach back so far."""
    if after.startswith(before):
        return after.removeprefix(before)
    _, seam, rest = after.partition(before[-_SEAM:])
    return rest if seam else None


def crashes_in(log: str) -> Iterator[str]:
    """The line that names each."""
    lines = log.replace("\\n", "\n").replace("\\t", "\t").splitlines()  # a log in JSON has a trace on one line
    in_traceback = False
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        ends_traceback = in_traceback and not line[:1].isspace()
        in_traceback = line.endswith(_TRACEBACK) or (in_traceback and not ends_traceback)
        opens_trace = _FRAME.match(following) and not _FRAME.match(line) and re.search("Exception|Error", line)
        if _PANIC.search(line) or ((ends_traceback or opens_trace) and not _NO_CRASH.search(line)):
            yield line.strip()
