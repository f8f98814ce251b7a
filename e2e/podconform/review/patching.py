"""A webhook's JSON patch, applied as the API server applies it."""

import json
import re
from typing import Any

import jsonpatch
from jsonpointer import JsonPointer, JsonPointerException, unescape

from podconform.common.documents import MAX_DEPTH, MAX_VALUES
from podconform.common.objects import Json
from podconform.pods.decoding import count_values
from podconform.pods.schema import stored_schema

MAX_OPERATIONS = 10_000
MAX_ADDED_VALUES = 50_000  # each may become a change in the diff, which costs far more than the value
MAX_PATCH_BYTES = 3 * 2**20  # the API server's own limit for a request, and for all that a patch copies
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)
_ZEROS = {"string": "", "integer": 0, "quantity": "0"}


class BadPatch(Exception):
    pass


class HugePatch(BadPatch):
    """One that was past a limit only after much work."""


def apply_patch(pod: Json, operations: Any) -> Json:
    if not isinstance(operations, list) or not all(isinstance(operation, dict) for operation in operations):
        raise BadPatch("the patch is not a list of operations")
    if len(operations) > MAX_OPERATIONS:
        raise BadPatch(f"the patch has more than the limit of {MAX_OPERATIONS:,} operations")
    patched = _Document(json.loads(json.dumps(pod)))
    for operation in operations:
        try:
            patched.apply(operation)
        except (jsonpatch.JsonPatchException, JsonPointerException, *_MALFORMED):
            step = f"{operation.get('op')} {operation.get('path')}"
            raise BadPatch(f"the patch does not apply: {step[:300]}") from None
    if _size(patched.root) - _size(pod) > MAX_ADDED_VALUES:
        raise HugePatch(f"what the patch adds is past the limit of {MAX_ADDED_VALUES:,} values")
    return _decoded(patched.root)


class _Document:
    """The API server is laxer than RFC 6902, and webhooks rely on that.

    An absent value is null, `replace` may set an absent key, a negative index counts from the end, and whatever
    precedes a path's first slash is ignored.
    """

    def __init__(self, root: Any) -> None:
        self.root = root
        self._copied_bytes = self._copied_values = 0

    def apply(self, operation: Json) -> None:
        op, path, value = operation["op"], operation["path"], operation.get("value")
        if op == "test":
            if json.dumps(self._get(path), sort_keys=True) != json.dumps(value, sort_keys=True):
                raise ValueError("the test failed")
            return
        if op == "move":
            op, value = "add", self._get(operation["from"])
            self.apply({"op": "remove", "path": operation["from"]})
        elif op == "copy":
            op, value = "add", self._copy(self._get(operation["from"]))
        if (op, path) == ("replace", ""):
            self.root = value
            return
        parent, key = self._find(path, inserting=op == "add")
        if op == "replace" and isinstance(parent, dict):
            op = "add"
        step = {"op": op, "path": JsonPointer.from_parts([key]).path, "value": None}
        jsonpatch.apply_patch(parent, [step], in_place=True)
        if op != "remove":  # set here, because the library may copy a value each time that it moves
            parent[-1 if key == "-" and isinstance(parent, list) else key] = value

    def _get(self, path: str) -> Any:
        if not path:
            return self.root
        parent, key = self._find(path)
        return parent.get(key) if isinstance(parent, dict) else parent[key]

    def _find(self, path: str, *, inserting: bool = False) -> tuple[Any, Any]:
        """The map or list that a path points into, and the key or index there."""
        *steps, last = map(unescape, path.split("/", MAX_DEPTH + 1)[1:])
        parent = self.root
        for step in steps:
            parent = parent[_key(parent, step)]
        return parent, last if inserting and last == "-" else _key(parent, last, inserting)

    def _copy(self, value: Any) -> Any:
        text = json.dumps(value, separators=(",", ":")).encode()
        self._copied_bytes += len(text)
        self._copied_values += count_values(text)
        if self._copied_bytes > MAX_PATCH_BYTES or self._copied_values > MAX_VALUES:
            limit = f"{MAX_PATCH_BYTES // 2**20} MiB or {MAX_VALUES:,} keys and values"
            raise HugePatch(f"what the patch copies is past the limit of {limit}")
        return json.loads(text)


def _key(parent: Any, step: str, inserting: bool = False) -> str | int:
    if isinstance(parent, dict):
        return step
    if not isinstance(parent, list) or not re.fullmatch("[+-]?[0-9]+", step):
        raise ValueError(step)
    index = int(step) if int(step) >= 0 else len(parent) + inserting + int(step)
    if index < 0:
        raise IndexError(step)
    return index


def _size(value: Any) -> int:
    count, level = 0, [value]
    for _ in range(MAX_DEPTH + 1):
        count += len(level)
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level and count <= MAX_VALUES:
            return count
    raise HugePatch(f"the patched pod is past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")


def _decoded(pod: Json) -> Json:
    for location, problem in stored_schema().mismatches(pod):
        pointer = JsonPointer.from_parts(location)
        if not location or pointer.resolve(pod) is not None:
            raise BadPatch(f"the patched pod cannot be read: {'.'.join(map(str, location))[:300] or 'it'} {problem}")
        pointer.set(pod, _ZEROS.get(stored_schema().along(location)[-1].type, {}))  # Go reads a null item as empty
    for key, wanted in (("apiVersion", "v1"), ("kind", "Pod")):
        if pod.get(key) not in (None, "", wanted):
            raise BadPatch(f"the patched pod cannot be read: {key} must be {wanted}")
    return pod
