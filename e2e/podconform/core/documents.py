"""The one reader of users' YAML and JSON files."""

import codecs
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from podconform.core.errors import CannotTell

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 200_000  # in the whole file, with its aliases expanded

Location = tuple[str | int, ...]  # the keys and indexes that lead to one value
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = ("map", "seq", "str", "null", "bool", "int", "float", "timestamp", "value", "merge")
# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_ENCODINGS = (
    (rb"\xff\xfe\0\0|\0\0\xfe\xff", "utf-32"),
    (rb"\xff\xfe|\xfe\xff", "utf-16"),
    (rb"[^\0]\0\0\0", "utf-32-le"),
    (rb"\0\0\0[^\0]", "utf-32-be"),
    (rb"[^\0]\0", "utf-16-le"),
    (rb"\0[^\0]", "utf-16-be"),
)
_JSON_TOKEN = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[][{}\n]|[^\s,:"{}[\]]+')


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


def read_documents(path: Path) -> list[Document]:
    """The file's documents as plain JSON data. Empty ones are left out."""
    text = read_text(path)
    try:
        documents = _parse(text)
    except _Refused as refusal:
        raise CannotTell(f"{path}:{refusal}") from None
    return [document for document in documents if document.value is not None]


def read_text(path: Path) -> str:
    """The text of a file in any Unicode encoding, with plain line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CannotTell(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise CannotTell(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    encoding = next((name for start, name in _ENCODINGS if re.match(start, raw)), "utf-8")
    try:
        text = codecs.decode(raw, encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise CannotTell(f"{path}:{line}: this is not {encoding.upper()} text; save the file as UTF-8") from None
    # Files joined with `cat` have a byte order mark at the start of each part.
    return re.sub(r"(?m)^\ufeff+", "", re.sub(r"\r\n?", "\n", text)).rstrip("\x1a")


def _parse(text: str) -> list[Document]:
    """JSON is nearly YAML, but a YAML parser misreads `1e3`, and refuses surrogate pairs and a row of objects."""
    if text.lstrip().startswith(("{", "[")) and (documents := _parse_json(text)) is not None:
        return documents
    try:
        _check_yaml_limits(text)
        return [_YamlTree().document(node) for node in yaml.compose_all(text, _Loader)]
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


def _parse_json(text: str) -> list[Document] | None:
    """None when the text is not JSON."""
    tokens: list[tuple[str, int]] = []
    line, depth, values = 1, 0, 0
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
            continue
        depth += (token in "{[") - (token in "}]")
        values += token not in "}]"
        _check_limits(line, depth, values)
        tokens.append((token, line))

    decoder, end, parsed = json.JSONDecoder(parse_float=lambda digits: _whole(float(digits))), 0, []
    try:
        while start := re.compile(r"\S").search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            parsed.append(value)
    except ValueError:
        return None
    tokens.reverse()
    return [Document(value, _json_lines(tokens, (), {})) for value in parsed]


def _json_lines(tokens: list[tuple[str, int]], at: Location, lines: dict[Location, int]) -> dict[Location, int]:
    """Takes one value off the end of `tokens`, which are known to be valid JSON."""
    token, line = tokens.pop()
    lines.setdefault(at, line)
    if token not in "{[":
        _check_finite(json.loads(token), line)
        return lines
    index = 0
    while tokens[-1][0] not in "}]":
        step: str | int = index
        if token == "{":
            key, line = tokens.pop()
            step = json.loads(key)
            if (*at, step) in lines:
                raise _Refused(line, f"the key {step!r} appears twice")
            lines[*at, step] = line
        _json_lines(tokens, (*at, step), lines)
        index += 1
    tokens.pop()
    return lines


def _whole(number: float) -> float:
    """kubectl reads `80.0` as 80."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _check_finite(value: object, line: int) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise _Refused(line, f"JSON has no number {value}; put it in quotes if it is text")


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


class _YamlTree:
    """Turns YAML nodes into JSON data as kubectl does: keys are text, and so are dates and `12:30`."""

    def __init__(self) -> None:
        self._lines: dict[Location, int] = {}
        self._scalars = yaml.constructor.SafeConstructor()

    def document(self, node: yaml.Node) -> Document:
        return Document(self._value(node, (), node), self._lines)

    def _value(self, node: yaml.Node, at: Location, marker: yaml.Node) -> Any:
        self._lines[at] = _line(marker)
        _check_limits(_line(marker), len(at), 0)
        if node.tag.removeprefix(_TAG) not in _KNOWN_TAGS:
            raise _Refused(_line(node), f"the YAML tag {node.tag.replace(_TAG, '!!')!r} is not supported")
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, len(at))
            return {name: self._value(value, (*at, name), key) for name, (key, value) in entries.items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*at, index), item) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        return self._scalar(node)

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        _check_limits(_line(node), depth, 0)
        if not isinstance(node, yaml.MappingNode):
            raise _Refused(_line(node), "`<<` merges maps only")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if key.tag == f"{_TAG}merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._entries(source, depth + 1) | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise _Refused(_line(key), "a key must be text; is this a template that was not rendered?")
            elif key.value in own:
                raise _Refused(_line(key), f"the key {key.value!r} appears twice")
            else:
                own[key.value] = (key, value)
        return merged | own

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if not node.style and re.fullmatch("0o[0-7]{1,20}", node.value):  # YAML 1.2, which PyYAML lacks
            return int(node.value, 8)
        if kind not in ("null", "bool", "int", "float") or ":" in node.value:
            return node.value
        try:
            value = self._scalars.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise _Refused(_line(node), f"{node.value[:40]!r} is not a valid {kind}") from None
        _check_finite(value, _line(node))
        return _whole(value) if kind == "float" else value


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
