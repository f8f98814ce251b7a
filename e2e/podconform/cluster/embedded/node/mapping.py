"""Rewriting a container's text for a process that has no file system or network of its own."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from podconform.cluster.embedded.ports import LOOPBACK

_ADDRESSES = r"""
    (?<![\w.-]) (?P<service>[a-z0-9-]+) \. (?P<namespace>[a-z0-9-]+) \.svc (?:\.cluster\.local\.?)? : (?P<at>\d+)\b
  | (?<![\w.\]:-]) (?<!\w["']) (?P<host> | 0\.0\.0\.0 | \[::1?\] | 127\.0\.0\.1 | localhost ) : (?P<port>\d+)\b
  | (?<![\w./-]) (?<![\w\]]:) (?P<number>\d+) (?![\w-]|\.\d)
"""


@dataclass(frozen=True)
class TextMap:
    ports: Mapping[int, int]  # containerPort to loopback port
    paths: Mapping[str, str]  # mountPath to local path
    forward: Callable[[str, str, int], int]  # a Service's namespace, name and port to a loopback port

    def __call__(self, text: str) -> str:
        """One pass, so that nothing is mapped twice."""
        longest_first = sorted(self.paths, key=len, reverse=True)
        paths = "|".join(map(re.escape, longest_first)) or "(?!)"
        return re.sub(rf"(?<![\w./-]) (?P<path>{paths}) (?![\w.-]) | {_ADDRESSES}", self._map, text, flags=re.X | re.A)

    def _map(self, match: re.Match[str]) -> str:
        if match["path"]:
            return self.paths[match["path"]]
        if match["service"]:
            return f"{LOOPBACK}:{self.forward(match['namespace'], match['service'], int(match['at']))}"
        local = {str(port): str(mapped) for port, mapped in self.ports.items()}.get(match["port"] or match["number"])
        if local is None:
            return match[0]
        if match["number"]:
            return local
        return f"{'localhost' if match['host'] == 'localhost' else LOOPBACK}:{local}"
