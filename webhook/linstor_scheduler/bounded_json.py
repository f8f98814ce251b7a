"""JSON from a stranger: what parsing it would cost, and cutting it down to the fields that matter first."""

from collections.abc import Mapping
from types import GenericAlias
from typing import Any

import msgspec

from linstor_scheduler.errors import BadRequest, TooLarge, describe

# For each key: True keeps the value whole, a mapping selects in an object, and [mapping] in each object of a list.
Fields = Mapping[str, Any]

MAX_OBJECTS = 400_000  # a pod of 3 MiB has fewer volumes than this, even as protobuf

# The bytes that Python and the parser need for what a mark brings. `{:` is an object that is not empty.
_COSTS = {b"{": 72, b"{:": 100, b"[": 144, b",": 80, b":": 112}
_NOT_MARKS = bytes(set(range(256)) - set(b'"{[,:'))
_STEP = 2**16
SHORT_BYTES = 8 * 2**10  # an ordinary review; whatever it holds, it parses in less than 2 MiB


def parsed_size(data: bytes | bytearray) -> int:
    """An upper estimate of the bytes in use while `data` is parsed. Tiny items take forty times their text."""
    if len(data) <= SHORT_BYTES:  # counting the marks in its strings too is much quicker than finding the strings
        return 6 * len(data) + sum([cost * data.count(mark[0]) for mark, cost in _COSTS.items()])
    # The text, the parser's copy, and the strings, of which one wide character makes each character take four bytes.
    size = len(data) * (3 if data.isascii() and b"\\u" not in data else 6)
    in_string, carried = False, b""
    for start in range(0, len(data), _STEP):
        step = (carried + data[start : start + _STEP]).replace(b"\\\\", b"")
        carried = b"\\" if step.endswith(b"\\") else b""
        pieces = step.replace(b'\\"', b"").translate(None, _NOT_MARKS).replace(b'""', b"").split(b'"')
        marks = b"".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
        size += sum(cost * marks.count(mark) for mark, cost in _COSTS.items())
    return size


class Selector:
    """Drops all but some fields from a JSON object, without building what it drops."""

    def __init__(self, fields: Fields) -> None:
        self._objects = 0
        self._decoder = msgspec.json.Decoder(self._struct(fields))

    def select(self, data: bytes | bytearray) -> bytes:
        self._objects = 0
        try:
            return msgspec.json.encode(self._decoder.decode(data))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadRequest(f"the body is not the JSON expected: {describe(error)}") from error

    def _struct(self, fields: Fields) -> Any:
        def count(_: object) -> None:
            self._objects += 1
            if self._objects > MAX_OBJECTS:
                raise TooLarge(f"the body has more than {MAX_OBJECTS} objects to read")

        members = [(key, self._type(shape), msgspec.UNSET) for key, shape in fields.items()]
        return msgspec.defstruct("Selected", members, namespace={"__post_init__": count}, gc=False)

    def _type(self, shape: Any) -> Any:
        if shape is True:
            return msgspec.Raw
        if isinstance(shape, list):
            return GenericAlias(list, self._struct(shape[0])) | None
        return self._struct(shape) | None
