"""One difference between two pods, and how it reads in a failure."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from podconform.common.documents import Location
from podconform.common.free_text import register_name
from podconform.common.redaction import MASK, is_credential, masked, redact, register_names
from podconform.common.text import one_line
from podconform.pods.schema import POD, FieldPath, builtin_schema

_MAX_LINES = 250
_MAX_VALUE = 100
_MAX_COLUMN = 70


class Kind(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"
    REORDERED = "reordered"


@dataclass(frozen=True)
class Place:
    location: Location = ()
    path: str = ""
    entry_depth: int = 0  # the steps down to the innermost list item or map key on the way here
    nameless_depth: int = 0  # the same, for items with no merge key: their content is all that identifies them

    def field(self, name: str) -> "Place":
        return replace(self, location=(*self.location, name), path=f"{self.path}.{name}" if self.path else name)

    def map_key(self, key: str) -> "Place":
        return Place((*self.location, key), f"{self.path}[{key}]", len(self.location) + 1, self.nameless_depth)

    def item(self, index: int, name: str | None) -> "Place":
        depth = len(self.location) + 1
        nameless_depth = depth if name is None else self.nameless_depth
        return Place((*self.location, index), f"{self.path}[{name or index}]", depth, nameless_depth)


@dataclass(frozen=True)
class Change:
    place: Place
    kind: Kind
    before: Any  # None when added; the items' names when reordered
    after: Any

    @property
    def path(self) -> str:
        """For people: `spec.volumes[disk].image`."""
        return self.place.path

    @property
    def field_path(self) -> FieldPath:
        """Without list indexes, so the same for every item."""
        return tuple(step for step in self.place.location if isinstance(step, str))

    @property
    def pointer(self) -> str:
        return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in self.place.location)


def explain(webhook: str, changes: Sequence[Change], *, every_field_sent: bool = False) -> str:
    """The text of a failure. Only when every field was sent do the losses date the Pod type exactly."""
    lines = [one_line(f"{webhook} changed fields that it does not own:"), *describe(changes)]
    if age := _age_of_types(changes, every_field_sent):
        lines.append(f"{age} Send a JSON patch of only the fields that change.")
    return "\n".join(lines)


def describe(changes: Sequence[Change]) -> list[str]:
    """An indented line for each value lost (`-`) or gained (`+`), with one line for what many pods share."""
    rows: dict[tuple[str, str], str] = {}
    for change in sorted(changes, key=lambda change: change.path.split("[")[0]):
        register_name(change.path)
        note = "in the order " if change.kind == Kind.REORDERED else ""
        for sign, value in (("-", change.before), ("+", change.after)):
            if value is not None:
                rows.setdefault((sign, one_line(change.path)), note + _shown(change, value))
    shown = list(rows.items())[:_MAX_LINES]
    width = min(max((len(path) for (_, path), _ in shown), default=0), _MAX_COLUMN)
    lines = [f"  {sign} {path:<{width}}   {value}" for (sign, path), value in shown]
    if len(rows) > len(shown):
        lines.append(f"  and {len(rows) - len(shown)} more")
    return lines


def _shown(change: Change, value: Any) -> str:
    """The path says what was lost or added. Only a change of text needs the text, and never that of the user."""
    register_names(value, change.place.location)
    variable = re.search(r"\[([^][]+)\]\.value$", change.path)
    if variable and is_credential(variable[1]):
        value = MASK
    elif not (change.kind == Kind.CHANGED and isinstance(value, str) and _is_unmasked(change.before)):
        value = masked(value, change.place.location)
    return one_line(json.dumps(value), _MAX_VALUE)


def _is_unmasked(value: Any) -> bool:
    return isinstance(value, str) and redact(value) == value


def _age_of_types(changes: Sequence[Change], every_field_sent: bool) -> str:
    """A webhook that rebuilds pods from old types loses all that is newer than they are, and nothing older."""
    removed = [change for change in changes if change.kind == Kind.REMOVED]
    lost = {_first_minor(change.place.location) for change in removed}
    minors = [field.since for fields in builtin_schema().types.values() for field in fields.values() if field.since]
    if not lost or min(minors) in lost:
        return ""
    # One that writes a whole parent loses its newest fields too, but only in that one type.
    parents = {_owner_of(change.place.location) for change in removed}
    known = [minor for minor in lost if minor is not None]
    if len(parents) < 2:
        age = f"looks like Kubernetes 1.{min(known) - 1} or older" if known else "lacks these fields"
        return f"Either it writes a whole parent, or its Pod type {age}."
    if known:
        exact = every_field_sent and len(lost) > 1
        return f"Its Pod type looks like Kubernetes 1.{min(known) - 1}{'' if exact else ' or older'}."
    if every_field_sent:
        return f"Its Pod type looks like Kubernetes 1.{max(minors)}: it will drop the fields of later versions."
    return "It drops fields that its types lack."


def _owner_of(location: Location) -> str:
    """The type that has the field, also for an item of a list."""
    return [field.type for field in (POD, *builtin_schema().along(location[:-1])) if field.shape == "one"][-1]


def _first_minor(location: Location) -> int | None:
    minors = [field.since for field in builtin_schema().along(location)]
    return None if None in minors else max(filter(None, minors))


def changes_to(container: str, changes: Iterable[Change]) -> list[Change]:
    """`container` is a path, such as `spec.containers[app]`."""
    return [change for change in changes if change.path.startswith(f"{container}.")]


def lacking(given: Iterable[Change], other: Iterable[Change]) -> list[Change]:
    """Those of `given` with no counterpart in `other`. Names and values may hold the container's name, or be random."""
    left = Counter(change.field_path for change in other)
    missing = []
    for change in given:
        left[change.field_path] -= 1
        if left[change.field_path] < 0:
            missing.append(change)
    return missing
