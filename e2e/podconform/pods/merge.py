"""One pod laid over another."""

import copy
from collections.abc import Sequence
from typing import Any

from podconform.common.objects import Json, leaves
from podconform.pods.changes import Change, Kind
from podconform.pods.schema import POD, Field, builtin_schema


def merge_pods(base: Json, overlay: Json) -> Json:
    """The overlay's values win. Lists keep the base's items first, and items with the same merge key become one.

    A list with no merge key gains the items that it lacks, except a command line, which is replaced.
    """
    merged: Json = _merge(copy.deepcopy(base), copy.deepcopy(overlay), POD)
    return merged


def _merge(base: Any, overlay: Any, field: Field) -> Any:
    if isinstance(base, dict) and isinstance(overlay, dict):
        for key, value in overlay.items():
            whole = field.shape == "one" and key in ("command", "args")
            base[key] = value if whole else _merge(base.get(key), value, builtin_schema().child(field, key))
        return base
    if isinstance(base, list) and isinstance(overlay, list):
        unpaired = list(range(len(base)))
        for item in overlay:
            twin = next((index for index in unpaired if _same_item(base[index], item, field.merge_key)), None)
            if twin is None:
                base.append(item)
            else:
                unpaired.remove(twin)
                base[twin] = _merge(base[twin], item, field.item)
        return base
    return base if overlay is None else overlay


def _same_item(one: Any, other: Any, key: str) -> bool:
    if key and isinstance(one, dict) and isinstance(other, dict):
        # One port number may be listed once for each protocol.
        return one.get(key) == other.get(key) and one.get("protocol", "TCP") == other.get("protocol", "TCP")
    return bool(one == other)


def without_added(pod: Json, changes: Sequence[Change]) -> Json:
    """The pod without the plain values that these changes add to another, in any item of the lists on their way."""
    pod = copy.deepcopy(pod)
    for change in (change for change in changes if change.kind == Kind.ADDED):
        if isinstance(change.place.location[-1], str):
            for below, value in leaves(change.after):
                if not isinstance(value, list):
                    _remove(pod, (*change.field_path, *below))
    return pod


def _remove(value: object, path: Sequence[str]) -> None:
    if isinstance(value, list):
        for item in value:
            _remove(item, path)
    elif isinstance(value, dict) and path[1:]:
        _remove(value.get(path[0]), path[1:])
    elif isinstance(value, dict):
        value.pop(path[0], None)
