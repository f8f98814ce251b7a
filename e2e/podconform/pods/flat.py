"""A change as one row for each field, which two reports can be compared by.

Unlike a `Change`, which holds an added container whole, the rows also say where in its list it went.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from podconform.common.documents import Location
from podconform.common.objects import Json
from podconform.pods.changes import Place
from podconform.pods.diff import canonical_pod
from podconform.pods.schema import POD, Field, builtin_schema

_ORDER = " (order)"


@dataclass(frozen=True)
class Row:
    path: str
    location: Location  # empty for a list's order
    before: Any  # None where the field is absent
    after: Any


def changed_rows(control: Json, stored: Json) -> list[Row]:
    before, after = fields_of(control), fields_of(stored)
    rows = []
    for path, (location, _) in (after | before).items():
        old, new = (side[path][1] if path in side else None for side in (before, after))
        if repr(old) != repr(new) and not (path.endswith(_ORDER) and _goes_without_saying(old or [], new or [])):
            rows.append(Row(path, location, None if path.endswith(_ORDER) else old, new))
    return rows


def fields_of(pod: Json) -> dict[str, tuple[Location, Any]]:
    """By path. A list of plain values, such as `args`, is one field."""
    found: dict[str, tuple[Location, Any]] = {}
    for place, value in _fields(canonical_pod(pod), POD, Place()):
        path = place.path
        while path in found:  # an unknown field may be named like a path
            path += "'"
        found[path] = place.location, value
    return found


def _fields(value: Any, field: Field, place: Place, named_by: str = "") -> Iterator[tuple[Place, Any]]:
    if value and isinstance(value, dict):
        for key in sorted(value.keys() - {named_by} or value):
            inner = place.map_key(key) if field.shape == "map" else place.field(key)
            yield from _fields(value[key], builtin_schema().child(field, key), inner)
    elif value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
        key = field.merge_key or "name"
        names = _names(value, key)
        if names:
            yield Place((), place.path + _ORDER), names
        for index, item in enumerate(value):
            name = names[index] if names else None
            yield from _fields(item, field.item, place.item(index, name), key if name == str(item.get(key)) else "")
    else:
        yield place, value


def _names(items: list[Json], key: str) -> list[str]:
    """Empty if they have none. A repeated name is numbered."""
    if not all(item.get(key) for item in items):
        return []
    names: dict[str, None] = {}
    for index, item in enumerate(items):
        names[f"{item[key]} #{index}" if str(item[key]) in names else str(item[key])] = None
    return list(names) if len(names) == len(items) else []


def _goes_without_saying(before: list[str], after: list[str]) -> bool:
    """Whether the other rows tell the order: nothing moved, and at most one item was added, at the end."""
    present = set(after)
    kept = [name for name in before if name in present]
    return after[: len(kept)] == kept and len(after) <= len(kept) + 1
