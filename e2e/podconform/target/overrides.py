"""What the command line adds to a target file: values, read as helm reads them, and checks."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podconform.common.documents import MAX_DEPTH, Location, read_documents
from podconform.common.errors import CannotTell
from podconform.common.free_text import is_public
from podconform.common.objects import Json, merge_values
from podconform.common.redaction import MASK, is_credential, register_values

_LAST_INDEX = 65_536  # helm's limit
_STEP = r"(?:\\.|[^\\=\[,.])+(?:\[\d{1,9}\])*"
_PAIR = re.compile(
    rf"(?P<key>{_STEP}(?:\.{_STEP})*)=(?:\{{(?P<items>(?:\\.|[^\\}}])*)\}}|(?!\{{)(?P<one>(?:\\.|[^\\,])*))(?:,|\Z)",
    re.DOTALL,
)
_WORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True)
class Overrides:
    values: Sequence[str] = ()  # each is one file, or several with commas between them
    settings: Sequence[str] = ()  # --set
    text_settings: Sequence[str] = ()  # --set-string
    checks: Sequence[Path] = ()

    @property
    def has_values(self) -> bool:
        return bool(self.values or self.settings or self.text_settings)

    def laid_over(self, values: Json) -> Json:
        """In helm's order: files, then --set, then --set-string, and the last of each wins."""
        files = [Path(name) for row in csv.reader(self.values) for name in row]
        merged = merge_values(values, *map(read_values, files))
        for flag, lines in ("--set", self.settings), ("--set-string", self.text_settings):
            for line in lines:
                _set_all(merged, flag, line)
        register_values(merged)  # helm's errors and the webhook's logs may quote them
        return merged


def read_values(path: Path) -> Json:
    if str(path) == "-" or (path.exists() and not path.is_file()):  # a pipe would be empty for its second reader
        raise CannotTell(f"cannot read values from {path}: it must be a regular file")
    documents = read_documents(path, repeated_keys=True)
    for document in documents:
        if not isinstance(document.value, dict):
            raise CannotTell(f"{path}:{document.line_of(())}: Helm values must be a map")
    return merge_values({}, *(document.value for document in documents))


def _set_all(values: Json, flag: str, line: str) -> None:
    at, after_credential = 0, False
    while at < len(line):
        if not (pair := _PAIR.match(line, at)):
            # The value may be a secret, and so may what follows a comma in one.
            key, has_value, _ = line[at:].partition("=")
            if after_credential or (at and not has_value and not is_public(key)):
                key = MASK
            raise CannotTell(rf"{flag} takes KEY=VALUE, as in a.b[0]=x,c={{y,z}}; cannot read {key!r}. A comma is \,")
        steps: Location = tuple(
            int(index) if index else _unescaped(name)
            for index, name in re.findall(r"(?s)\[(\d+)\]|((?:\\.|[^\\\[.])+)", pair["key"])
        )
        if len(steps) > MAX_DEPTH or any(isinstance(step, int) and step > _LAST_INDEX for step in steps):
            raise CannotTell(f"{flag} {pair['key'][:80]} is past the limit of {MAX_DEPTH} keys, or index {_LAST_INDEX}")
        read = _typed if flag == "--set" else str
        if pair["items"] is None:
            _put(values, steps, read(_unescaped(pair["one"])))
        else:
            items = re.findall(r"(?s)((?:\\.|[^\\,])*),", pair["items"] + ",")
            _put(values, steps, [read(_unescaped(item)) for item in items])
        at, after_credential = pair.end(), any(map(is_credential, steps))


def _put(parent: Any, steps: Location, value: Any) -> Any:
    if not steps:
        return value
    if isinstance(step := steps[0], int):
        parent = parent if isinstance(parent, list) else []
        parent += [None] * (step + 1 - len(parent))
        parent[step] = _put(parent[step], steps[1:], value)
    else:
        parent = parent if isinstance(parent, dict) else {}
        parent[step] = _put(parent.get(step), steps[1:], value)
    return parent


def _unescaped(text: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", text)


def _typed(text: str) -> Any:
    """Unlike in YAML, 1.10 and 007 stay text."""
    if re.fullmatch(r"0|(?!0)[-+]?[0-9]{1,19}", text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return _WORDS.get(text.lower(), text)
