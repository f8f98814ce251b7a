"""The one reader of users' YAML and JSON files. It reads them as helm and kubectl do."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from podconform.common.errors import CannotTell
from podconform.common.input_text import read_utf8
from podconform.common.yaml_nodes import MAX_DEPTH as MAX_DEPTH
from podconform.common.yaml_nodes import MAX_VALUES as MAX_VALUES
from podconform.common.yaml_nodes import PLAIN, TAG, Node, Refused, check_depth, nodes_in

Scalar = str | bool | int | float | None

_MEANINGS: dict[Scalar, str] = {
    True: "y Y yes Yes YES on On ON true True TRUE",
    False: "n N no No NO off Off OFF false False FALSE",
    None: "~ null Null NULL",
    math.inf: ".inf .Inf .INF +.inf +.Inf +.INF",
    -math.inf: "-.inf -.Inf -.INF",
    math.nan: ".nan .NaN .NAN",
}
_WORDS = {"": None} | {word: meaning for meaning, words in _MEANINGS.items() for word in words.split()}
_INTEGER = re.compile(r"[-+]?(?:0x[0-9a-f]+|0b[01]+|(0o?[0-7]+)|0|[1-9][0-9]{0,19})", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")

MAX_MANIFEST_BYTES = 64 * 2**20

Location = tuple[str | int, ...]  # the keys and indexes that lead to one value
_TYPES: dict[str, tuple[type, ...]] = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (int, float)}
_OTHER_TAGS = ("binary", "omap", "pairs", "set", "timestamp")
_TAGS = {TAG + kind for kind in ("map", "seq", "str", "plain", "timestamp", *_TYPES)}


@lru_cache(1024)  # most words of a manifest are the same few keys
def plain_value(word: str) -> Scalar:
    """Dates and `12:30` stay text, and so does a number too large for Go."""
    if word in _WORDS:
        return _WORDS[word]
    digits = word if word.startswith("_") else word.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match[1] else 0)
        if -(2**63) <= number < 2**64:
            return number
    with suppress(ValueError):  # after a leading dot, `_` may only stand between digits, as in Python
        if _FLOAT.fullmatch(digits) and math.isfinite(real := float(word if word.startswith(".") else digits)):
            return real
    return word


def key_text(key: Scalar) -> str:
    """A key is read like a value and then printed: `on` becomes `true`, `0644` becomes `420`, and `1.10`, `1.1`."""
    if isinstance(key, float):
        return f"{key:g}" if float(f"{key:g}") == key else f"{key:.7g}"  # Go keeps about seven digits
    return str(key).lower() if isinstance(key, bool) else str(key)


class _Dumper(yaml.SafeDumper):
    """Quotes every string, since helm takes more plain words for numbers and booleans than PyYAML does."""


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar(f"{TAG}str", text, style='"'))


class NotYaml(CannotTell):
    """A file that is not YAML or JSON, or is past a limit."""


@dataclass(frozen=True)
class Document:
    value: Any
    _path: Path
    _lines: dict[Location, int] = field(repr=False)
    _conflicts: list[Location] = field(repr=False)  # keys that appear twice, with different values

    def line_of(self, path: Sequence[str | int]) -> int:
        """The line of a key or list item, or of its nearest parent when it is absent."""
        location = tuple(path)
        while location not in self._lines:
            location = location[:-1]
        return self._lines[location]

    def where(self, *path: str | int) -> str:
        return f"{self._path}:{self.line_of(path)}"

    def expect_one_meaning(self, *path: str | int) -> None:
        """Refuses a key with two values in this part of the document, or on the way to it."""
        for at in self._conflicts:
            if at[: len(path)] == path[: len(at)]:
                raise CannotTell(f"{self.where(*at)}: the key {at[-1]!r} appears twice")


def read_documents(path: Path, *, repeated_keys: bool = False) -> list[Document]:
    """The file's documents as plain JSON data. Empty ones are left out. With `repeated_keys`, the last one counts."""
    return list(_documents(path, nodes_in(read_utf8(path)), repeated_keys))


def read_items(path: Path) -> Iterator[Document]:
    """A large file of objects, with each item of a List as a document. Only one is in memory at a time.

    Of repeated keys the last one counts, so call `expect_one_meaning` for what is used.
    """
    for document in _documents(path, nodes_in(read_utf8(path, MAX_MANIFEST_BYTES), by_item=True), True):
        for key in ("kind", "spec"):  # where `---` was forgotten, one object would hide another
            if (key,) in document._conflicts:
                document.expect_one_meaning(key)
        yield document


def _documents(path: Path, nodes: Iterator[Node], repeated_keys: bool) -> Iterator[Document]:
    try:
        for node in nodes:
            if (document := _Tree(repeated_keys).document(node, path)).value is not None:
                yield document
    except Refused as refusal:
        raise NotYaml(f"{path}:{refusal}") from None


def load_yaml(text: str) -> list[Any]:
    """The documents that helm printed. The limits on the size of users' files do not apply."""
    try:
        return [_Tree(True).document(node, Path()).value for node in nodes_in(text.encode(), most=math.inf)]
    except Refused as refusal:
        raise CannotTell(f"cannot read the chart's manifest, at line {refusal}") from None


def dump_yaml(value: Any) -> str:
    """JSON data for helm. It would read JSON as YAML too, which changes or refuses some characters."""
    return yaml.dump(json.loads(json.dumps(value)), Dumper=_Dumper, sort_keys=False, width=math.inf)


class _Tree:
    """Turns YAML nodes into JSON data, and notes the line of each value."""

    def __init__(self, repeated_keys: bool) -> None:
        self._lines: dict[Location, int] = {}
        self._conflicts: list[Location] = []
        self._repeated_keys = repeated_keys

    def document(self, node: Node, path: Path) -> Document:
        return Document(self._value(node, (), node), path, self._lines, self._conflicts)

    def _value(self, node: Node, at: Location, marker: Node) -> Any:
        self._lines[at] = marker.line
        check_depth(marker.line, len(at))
        if node.tag not in _TAGS:
            # Any other may be a password that starts with `!` and lacks its quotes.
            tag = repr(node.tag.replace(TAG, "!!")) if node.tag.removeprefix(TAG) in _OTHER_TAGS else "on this line"
            raise Refused(node.line, f"the YAML tag {tag} is not supported")
        if isinstance(node.value, tuple):
            entries = self._entries(node, at, len(at))
            return {name: self._value(value, (*at, name), key) for name, (key, value) in entries.items()}
        if isinstance(node.value, list):
            return [self._value(item, (*at, index), item) for index, item in enumerate(node.value)]
        value = _scalar(node)
        if isinstance(value, float) and not math.isfinite(value):
            raise Refused(node.line, f"JSON has no number {value}; put it in quotes if it is text")
        # Through JSON, `80.0` becomes 80.
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value

    def _entries(self, node: Node, at: Location, depth: int) -> dict[str, tuple[Node, Node]]:
        check_depth(node.line, depth)
        if not isinstance(node.value, tuple):
            raise Refused(node.line, "`<<` merges maps only")
        entries: dict[str, tuple[Node, Node]] = {}
        own: set[str] = set()
        for key, value in node.value:
            if not isinstance(key.value, str) or (scalar := _scalar(key)) is None:
                raise Refused(key.line, "a key must be text; is this a template that was not rendered?")
            if (key.tag, key.value) == (PLAIN, "<<"):  # in helm and kubectl, it overrides the keys above it
                for source in reversed(value.value) if isinstance(value.value, list) else [value]:
                    entries |= self._entries(source, at, depth + 1)
                continue
            if (name := key_text(scalar)) in own:
                if not self._repeated_keys:
                    raise Refused(key.line, f"the key {name!r} appears twice")
                if not (isinstance(value.value, str) and value.value == entries[name][1].value):
                    self._conflicts.append((*at, name))
            own.add(name)
            entries[name] = (key, value)
        return entries


def _scalar(node: Node) -> Any:
    kind = node.tag.removeprefix(TAG)
    value = plain_value(node.value) if kind == "plain" or kind in _TYPES else node.value
    if kind in _TYPES and type(value) not in _TYPES[kind]:
        raise Refused(node.line, f"{node.value[:40]!r} is not a valid {kind}")
    return value
