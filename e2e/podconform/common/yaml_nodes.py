"""YAML or JSON text as nodes, one document or list item at a time. Nothing is built that is past a limit."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

import yaml

from podconform.common.input_text import MAX_BYTES

MAX_DEPTH = 64
MAX_VALUES = 200_000  # with aliases expanded
MAX_ALIASED = 1_000_000  # values in anchors and aliases, in a file whose objects each have MAX_VALUES to themselves

TAG = "tag:yaml.org,2002:"
PLAIN = f"{TAG}plain"  # our mark on a scalar with no quotes and no tag

_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# A string, with its colon if it is a key; or the end of a value that another follows with no comma.
_JSON_PART = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)(\s*+:)?|[}\]](?=\s*+[^\s,}\]])')


class Node(NamedTuple):
    line: int
    tag: str
    value: Any  # text, a list of nodes, or for a map a tuple of their pairs


class Refused(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"{line}: {reason}")


def check_depth(line: int, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Refused(line, f"nested deeper than the limit of {MAX_DEPTH} levels")


def nodes_in(data: bytes, *, by_item: bool = False, most: float = MAX_VALUES) -> Iterator[Node]:
    """Each document. `most` values are allowed in all, or `by_item` in each node.

    With `by_item`, the items of a list or of a List come by themselves, and the List comes without them.
    """
    is_json = _is_json(data)
    pieces = _json_as_yaml(data)
    source = SimpleNamespace(read=lambda _: b"".join(islice(pieces, 500))) if is_json else data
    try:
        yield from _Composer(_Parser(source), most).documents(in_a_list=is_json, by_item=by_item)
    except yaml.MarkedYAMLError as error:
        line, column = (error.problem_mark.line, error.problem_mark.column) if error.problem_mark else (0, 0)
        problem = " ".join(filter(None, (error.problem, error.context)))
        if any(row[0].startswith(b"\t", column) for row in islice(re.finditer(rb"(?m)^.*", data), line, line + 1)):
            problem = "indent with spaces, not tabs"
        raise Refused(line + 1, f"not valid YAML or JSON: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, max(data.find(chr(error.character).encode()), 0)) + 1
        raise Refused(line, f"the control character U+{error.character:04X} is not allowed") from None


def _is_json(data: bytes) -> bool:
    """Whether it is a row of JSON values. Of a long text only the start is looked at, as that costs no memory."""
    if len(data) > MAX_BYTES:
        return bool(re.match(rb'[\s\[]*+\{\s*+"', data))
    if not re.match(rb"\s*+[{\[]", data):
        return False
    text, end = data.decode(), 0
    decoder = json.JSONDecoder(object_pairs_hook=len)  # only the syntax matters, so no object is kept
    try:
        for _ in range(10_000):
            if start := re.compile(r"\S").search(text, end):
                end = decoder.raw_decode(text, start.start())[1]
            else:
                break
    except (ValueError, RecursionError):
        return False
    return True


def _json_as_yaml(data: bytes) -> Iterator[bytes]:
    """A row of JSON values as the pieces of one YAML list, with the same line numbers.

    JSON is nearly YAML, but a YAML parser refuses such a row, surrogate pairs, long keys and some tabs.
    """
    yield b"["
    end = 0
    for part in _JSON_PART.finditer(data):
        yield data[end : part.start()].replace(b"\t", b" ")
        end = part.end()
        if not part[1]:
            yield part[0] + b","
            continue
        try:
            escaped = json.loads(part[1].decode()).encode("unicode_escape").replace(b'"', rb"\"")
        except ValueError:
            raise Refused(data.count(b"\n", 0, part.start()) + 1, "not valid YAML or JSON: a broken string") from None
        yield b'? "%b"%b ' % (escaped, part[2]) if part[2] else b'"%b"' % escaped
    yield data[end:].replace(b"\t", b" ") + b"]"


class _Composer:
    """PyYAML's own composer builds a whole document before anything can be counted."""

    def __init__(self, parser: Any, most: float) -> None:
        self._next, self._most = parser.get_event, most
        self._values = self._aliased = 0
        self._anchors: dict[str, tuple[Node, int] | None] = {}  # each with its size, once it has ended

    def documents(self, *, in_a_list: bool, by_item: bool) -> Iterator[Node]:
        self._next()
        while isinstance(self._next(), yaml.DocumentStartEvent):
            self._anchors.clear()
            first = self._next()
            for event in self._children() if in_a_list else [first]:
                yield from self._items(event, 0) if by_item else [self._node(event, 0)]
            self._next()

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.CollectionEndEvent):
            yield event

    def _items(self, event: Any, depth: int) -> Iterator[Node]:
        """kubectl writes `items` before `kind`, so a List is known by that key alone."""
        self._values = 0
        check_depth(line := event.start_mark.line + 1, depth + 1)
        if event.anchor or not isinstance(event, yaml.CollectionStartEvent):
            yield self._node(event, depth)
        elif isinstance(event, yaml.SequenceStartEvent):
            for item in self._children():
                yield from self._items(item, depth + 1)
        else:
            pairs = []
            for each in self._children():
                key, value = self._node(each, depth + 1), self._next()
                if key.value == "items" and isinstance(value, yaml.SequenceStartEvent):
                    own = self._values
                    yield from self._items(value, depth + 1)
                    self._values = own
                else:
                    pairs.append((key, self._node(value, depth + 1)))
            yield Node(line, _tag_of(event, "map"), tuple(pairs))

    def _node(self, event: Any, depth: int) -> Node:
        line, before = event.start_mark.line + 1, self._values
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line)
        if event.anchor:
            self._anchors[event.anchor] = None
        if isinstance(event, yaml.ScalarEvent):
            self._count(line, 1 + len(event.value) // 100)  # an alias of a long text is large too
            node = Node(line, _tag_of(event, "plain" if event.implicit[0] else "str"), event.value)
        else:
            self._count(line, 1)
            check_depth(line, depth + 1)
            children = [self._node(child, depth + 1) for child in self._children()]
            if isinstance(event, yaml.SequenceStartEvent):
                node = Node(line, _tag_of(event, "seq"), children)
            else:
                node = Node(line, _tag_of(event, "map"), tuple(zip(children[::2], children[1::2], strict=True)))
        if event.anchor:
            self._anchors[event.anchor] = node, self._values - before
            self._count_aliased(line, self._values - before)
        return node

    def _alias(self, anchor: str, line: int) -> Node:
        if anchor not in self._anchors:
            raise Refused(line, "not valid YAML or JSON: found undefined alias")
        if not (anchored := self._anchors[anchor]):
            raise Refused(line, f"the alias *{anchor} contains itself")
        self._count(line, anchored[1])
        self._count_aliased(line, anchored[1])
        return anchored[0]

    def _count(self, line: int, values: int) -> None:
        self._values += values
        if self._values > self._most:
            raise Refused(line, f"more than the limit of {self._most:,} keys and values, with aliases expanded")

    def _count_aliased(self, line: int, values: int) -> None:
        self._aliased += values
        if self._aliased > max(MAX_ALIASED, self._most):
            raise Refused(line, f"more than the limit of {MAX_ALIASED:,} keys and values in anchors and aliases")


def _tag_of(event: Any, default: str) -> str:
    return TAG + default if event.tag in (None, "!") else str(event.tag)
