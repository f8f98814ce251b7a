"""A webhook's JSON patch, applied as the API server applies it."""

import json
from typing import Any

import jsonpatch
import jsonpointer

from podconform.core.documents import MAX_DEPTH, MAX_VALUES
from podconform.core.objects import Json
from podconform.core.pod_schema import builtin_schema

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
            patched = jsonpatch.apply_patch(patched, [_as_the_server_reads(operation, patched)], in_place=True)
        except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, *_MALFORMED):
            raise BadPatch(f"the patch does not apply: {operation.get('op')} {operation.get('path')}") from None
    _count_values(patched, MAX_VALUES)
    for location, problem in builtin_schema().mismatches(patched):
        raise BadPatch(f"the patched pod cannot be read: {'.'.join(map(str, location)) or 'it'} {problem}")
    return patched


def _as_the_server_reads(operation: Json, pod: Json) -> Json:
    """Unlike RFC 6902, the API server lets `replace` set a key that is absent, and webhooks rely on that."""
    if operation.get("op") == "replace" and operation["path"]:
        parent, _ = jsonpointer.JsonPointer(operation["path"]).to_last(pod)
        if isinstance(parent, dict):
            return operation | {"op": "add"}
    return operation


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
