"""The one reader of users' YAML and JSON files. It reads them as helm and kubectl do."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import yaml

from podconform.common.errors import CannotTell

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

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 200_000  # in the whole file, with its aliases expanded

Location = tuple[str | int, ...]  # the keys and indexes that lead to one value
_TAG = "tag:yaml.org,2002:"
_PLAIN = f"{_TAG}plain"  # our mark on a scalar with no quotes and no tag
_TYPES: dict[str, tuple[type, ...]] = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (int, float)}
_JSON_START = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[{]|[^\s,:"{}[\]]++')  # matches once for each key and value
_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*+:)?')

_Loader: Any = type("_Loader", (getattr(yaml, "CBaseLoader", yaml.BaseLoader),), {})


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


_Loader.add_implicit_resolver(_PLAIN, re.compile(""), None)


class _Dumper(yaml.SafeDumper):
    """Quotes every string, since helm takes more plain words for numbers and booleans than PyYAML does."""


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar(f"{_TAG}str", text, style='"'))


@dataclass(frozen=True)
class Document:
    value: Any
    _lines: dict[Location, int] = field(repr=False)

    def line_of(self, path: Sequence[str | int]) -> int:
        """The line of a key or list item, or of its nearest parent when it is absent."""
        location = tuple(path)
        while location not in self._lines:
            location = location[:-1]
        return self._lines[location]


class _Refused(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"{line}: {reason}")


def read_documents(path: Path, *, repeated_keys: bool = False) -> list[Document]:
    """The file's documents as plain JSON data. Empty ones are left out. With `repeated_keys`, the last one counts."""
    try:
        documents = [_Tree(repeated_keys).document(node) for node in _compose(read_text(path))]
    except _Refused as refusal:
        raise CannotTell(f"{path}:{refusal}") from None
    return [document for document in documents if document.value is not None]


def load_yaml(text: str) -> list[Any]:
    """The documents that helm printed. The limits on users' files do not apply."""
    try:
        return [_Tree(repeated_keys=True).document(node).value for node in yaml.compose_all(text, _Loader)]
    except _Refused as refusal:
        raise CannotTell(f"cannot read the chart's manifest, at line {refusal}") from None


def dump_yaml(value: Any) -> str:
    """JSON data for helm. It would read JSON as YAML too, which changes or refuses some characters."""
    return yaml.dump(json.loads(json.dumps(value)), Dumper=_Dumper, sort_keys=False, width=math.inf)


def read_text(path: Path) -> str:
    """The text of a file in any Unicode encoding, with plain line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CannotTell(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise CannotTell(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise CannotTell(f"{path}:{line}: this is not {error.encoding.upper()} text; save the file as UTF-8") from None
    # Files joined with `cat` have a byte order mark at the start of each part.
    return re.sub(r"(?m)^\ufeff+", "", re.sub(r"\r\n?", "\n", text)).rstrip("\x1a")


def _compose(text: str) -> list[yaml.Node]:
    from_json = _json_as_yaml(text)
    try:
        _check_yaml_limits(from_json or text)
        nodes = list(yaml.compose_all(from_json or text, _Loader))
        return nodes[0].value if from_json else nodes
    except yaml.MarkedYAMLError as error:
        line, column = (error.problem_mark.line, error.problem_mark.column) if error.problem_mark else (0, 0)
        problem = " ".join(filter(None, (error.problem, error.context)))
        if any(row.startswith("\t", column) for row in text.split("\n")[line : line + 1]):
            problem = "indent with spaces, not tabs"
        raise _Refused(line + 1, f"not valid YAML or JSON: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise _Refused(line, f"the control character U+{error.character:04X} is not allowed") from None


def _check_limits(line: int, depth: int, values: int) -> None:
    if depth > MAX_DEPTH:
        raise _Refused(line, f"nested deeper than the limit of {MAX_DEPTH} levels")
    if values > MAX_VALUES:
        raise _Refused(line, f"more than the limit of {MAX_VALUES:,} keys and values, with aliases expanded")


def _json_as_yaml(text: str) -> str | None:
    """A row of JSON values as one YAML list with the same line numbers, or None when the text is not JSON.

    JSON is nearly YAML, but a YAML parser refuses such a row, surrogate pairs, long keys and some tabs.
    """
    if not text.lstrip().startswith(("{", "[")):
        return None
    for extra in islice(_JSON_START.finditer(text), MAX_VALUES, None):  # refuse before the work
        _check_limits(text.count("\n", 0, extra.start()) + 1, 0, MAX_VALUES + 1)
    decoder, ends = json.JSONDecoder(object_pairs_hook=len), [0]  # only the syntax matters, so no object is kept
    try:
        while start := re.compile(r"\S").search(text, ends[-1]):
            ends.append(decoder.raw_decode(text, start.start())[1])
    except (ValueError, RecursionError):
        return None

    def respelt(string: re.Match[str]) -> str:
        escaped = json.loads(string[1]).encode("unicode_escape").decode().replace('"', r"\"")
        return f'? "{escaped}"{string[2]} ' if string[2] else f'"{escaped}"'

    row = ",".join(text[start:end] for start, end in pairwise(ends)).replace("\t", " ")
    return f"[{_JSON_STRING.sub(respelt, row)}]"


def _check_yaml_limits(text: str) -> None:
    """Works on the parser's events, so that nothing is built, expanded or recursed into before it is known to fit."""
    values = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100  # an alias of a long text is large too
            values += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise _Refused(line, f"the alias *{event.anchor} contains itself")
            values += sizes.get(event.anchor, 0)
        _check_limits(line, len(opened), values)


class _Tree:
    """Turns YAML nodes into JSON data, and notes the line of each value."""

    def __init__(self, repeated_keys: bool) -> None:
        self._lines: dict[Location, int] = {}
        self._repeated_keys = repeated_keys

    def document(self, node: yaml.Node) -> Document:
        return Document(self._value(node, (), node), self._lines)

    def _value(self, node: yaml.Node, at: Location, marker: yaml.Node) -> Any:
        self._lines[at] = _line(marker)
        _check_limits(_line(marker), len(at), 0)
        if node.tag.removeprefix(_TAG) not in ("map", "seq", "str", "plain", "timestamp", *_TYPES):
            raise _Refused(_line(node), f"the YAML tag {node.tag.replace(_TAG, '!!')!r} is not supported")
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, len(at))
            return {name: self._value(value, (*at, name), key) for name, (key, value) in entries.items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*at, index), item) for index, item in enumerate(node.value)]
        value = _scalar(node)
        if isinstance(value, float) and not math.isfinite(value):
            raise _Refused(_line(node), f"JSON has no number {value}; put it in quotes if it is text")
        # Through JSON, `80.0` becomes 80.
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        _check_limits(_line(node), depth, 0)
        if not isinstance(node, yaml.MappingNode):
            raise _Refused(_line(node), "`<<` merges maps only")
        entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: set[str] = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or (scalar := _scalar(key)) is None:
                raise _Refused(_line(key), "a key must be text; is this a template that was not rendered?")
            if (key.tag, key.value) == (_PLAIN, "<<"):  # in helm and kubectl, it overrides the keys above it
                for source in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    entries |= self._entries(source, depth + 1)
                continue
            if (name := key_text(scalar)) in own and not self._repeated_keys:
                raise _Refused(_line(key), f"the key {name!r} appears twice")
            own.add(name)
            entries[name] = (key, value)
        return entries


def _scalar(node: yaml.Node) -> Any:
    kind = node.tag.removeprefix(_TAG)
    value = plain_value(node.value) if kind == "plain" or kind in _TYPES else node.value
    if kind in _TYPES and type(value) not in _TYPES[kind]:
        raise _Refused(_line(node), f"{node.value[:40]!r} is not a valid {kind}")
    return value


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
