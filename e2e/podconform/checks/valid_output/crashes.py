"""Crashes that a webhook recovers from. If it then admits the pod as it came, only its log tells."""

import re
from collections import Counter

_CRASH = re.compile(
    r"^.*(?:\bpanic(?::| serving\b)|\bObserved a panic\b|\bruntime error: |\bpanicked at\b).*"  # Go and Rust
    r"|^\S.*(?:Exception|Error)\b.*(?=\n[ \t]+at )"  # Java, .NET and Node.js
    r"|^Traceback \(most recent call last\):\n(?:[ \t].*\n)+(?P<python>(?!\S*(?:Connection|SSL|BrokenPipe))\S.*)",
    re.MULTILINE,
)


def new_crashes(before: str, after: str) -> list[str]:
    """The line that names each. A caller that hangs up is no crash."""
    return list(_crashes(after) - _crashes(before))


def _crashes(log: str) -> Counter[str]:
    return Counter(found["python"] or found[0] for found in _CRASH.finditer(log))
