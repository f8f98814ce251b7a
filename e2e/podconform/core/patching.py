"""A webhook's JSON patch, applied as the API server applies it."""

import json
import re
from typing import Any

import jsonpatch
import jsonpointer

from podconform.core.documents import MAX_DEPTH, MAX_VALUES
from podconform.core.objects import Json
from podconform.core.pods.schema import builtin_schema

MAX_OPERATIONS = 10_000
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


class BadPatch(Exception):
    pass


def apply_patch(pod: Json, operations: Any) -> Json:
    if not isinstance(operations, list) or not all(isinstance(operation, dict) for operation in operations):
        raise BadPatch("the patch is not a list of operations")
    if len(operations) > MAX_OPERATIONS:
        raise BadPatch(f"the patch has more than the limit of {MAX_OPERATIONS:,} operations")
    patched: Json = json.loads(json.dumps(pod))
    room = MAX_VALUES
    for operation in operations:
        try:
            if operation.get("op") == "copy":  # a few copies of copies would fill the memory
                room -= _count_values(jsonpointer.resolve_pointer(patched, operation["from"]), room)
            patched = jsonpatch.apply_patch(patched, _as_the_server_reads(operation, patched), in_place=True)
        except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, *_MALFORMED):
            raise BadPatch(f"the patch does not apply: {operation.get('op')} {operation.get('path')}") from None
    _count_values(patched, MAX_VALUES)
    for location, problem in builtin_schema().mismatches(patched):
        raise BadPatch(f"the patched pod cannot be read: {'.'.join(map(str, location)) or 'it'} {problem}")
    return patched


def _as_the_server_reads(operation: Json, pod: Json) -> list[Json]:
    """The API server is laxer than RFC 6902, and webhooks rely on that.

    An absent value is null, `replace` may set an absent key, and a negative index counts from the end.
    """
    op, steps = operation["op"], jsonpointer.JsonPointer(operation["path"]).parts
    parent: Any = None
    for depth, step in enumerate(steps):
        parent = pod if depth == 0 else jsonpointer.JsonPointer("").walk(parent, steps[depth - 1])
        if isinstance(parent, list) and re.fullmatch("-[1-9][0-9]{0,8}", step):
            steps[depth] = str(len(parent) + int(step) + (op == "add" and depth == len(steps) - 1))
    if isinstance(parent, dict) and steps[-1] not in parent:
        if op == "test" and operation.get("value") is None:
            return []
        op = "add" if op == "replace" else op
    return [{"value": None} | operation | {"op": op, "path": jsonpointer.JsonPointer.from_parts(steps).path}]


def _count_values(value: Any, limit: int) -> int:
    count, level = 0, [value]
    for _ in range(MAX_DEPTH + 1):
        count += len(level)
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level and count <= limit:
            return count
    raise BadPatch(f"the patched pod is past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")
