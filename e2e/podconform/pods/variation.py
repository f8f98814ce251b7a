"""How two answers for one pod differ, and which differences are only random names, times or order."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from podconform.common.documents import Location
from podconform.common.objects import Json
from podconform.pods.changes import Change, Kind, Place
from podconform.pods.diff import diff_pods

_MOST_ASKS = 64  # Go walks a map of two keys in the same order seven times in eight
TIME = re.compile(
    r"\d{10,19}(\.\d+)?|\d{4}-?\d\d-?\d\d([T _-]?\d\d[:.-]?\d\d([:.-]?\d\d)?(\.\d+)?)?|\d\d:\d\d(:\d\d)?(\.\d+)?"
)


class Variation:
    """The places where a webhook's answers for one pod vary by themselves, as learnt from those answers."""

    def __init__(self) -> None:
        self.shapes: dict[str, set[str]] = defaultdict(set)  # by the place
        self._steady: set[str] = set()

    def learn(self, first: Json, in_a_row: Sequence[Json]) -> None:
        """From answers that came one after another. The places are named as in `first`."""
        found = [{_place_of(change): change for change in differences(first, answer)} for answer in in_a_row]
        for place in {place for changes in found for place in changes}:
            there = [changes.get(place) for changes in found]
            if len({change and repr(change.after) for change in there}) > 1:
                self.shapes[place] |= {_shape(change.after) for change in there if change}

    def unexplained(self, changes: Iterable[Change]) -> list[Change]:
        def is_chance(change: Change) -> bool:
            shapes = self.shapes.get(_place_of(change), set())
            return len(shapes) > 1 or _shape(change.after) in shapes

        return [change for change in changes if not is_chance(change)]

    def beyond_chance(self, first: Json, other: Json, ask_again: Callable[[], Json]) -> list[Change]:
        """How `other` differs from `first`, except as more answers like `first` do. It asks only while that helps."""
        changes = differences(first, other)
        for _ in range(_MOST_ASKS):
            changes = self.unexplained(changes)
            if {_place_of(c) for c in changes if c.kind in (Kind.CHANGED, Kind.REORDERED)} <= self._steady:
                break
            self.learn(first, [first, ask_again()])
        changes = self.unexplained(changes)
        self._steady.update(map(_place_of, changes))
        return changes


def differences(first: Json, later: Json) -> list[Change]:
    """An entry that is replaced by another counts as renamed, so that the rest of it is still compared."""
    changes: list[Change] = []
    entries: dict[tuple[Location, Kind], list[Change]] = defaultdict(list)
    for change in diff_pods(first, later):
        if change.kind in (Kind.ADDED, Kind.REMOVED) and change.place.entry_depth == len(change.place.location):
            entries[change.place.location[:-1], change.kind].append(change)
        else:
            changes.append(change)
    for parent in dict.fromkeys(parent for parent, _ in entries):
        removed, added = entries[parent, Kind.REMOVED], entries[parent, Kind.ADDED]
        for old, new in zip(removed, added, strict=False):
            changes += _renamed(old, new)
        changes += removed[len(added) :] + added[len(removed) :]
    return [change for change in changes if not _is_time(change)]


def is_order(change: Change) -> bool:
    """Of a list's items, or of the words in one value."""
    if change.kind == Kind.CHANGED and isinstance(change.before, str) and isinstance(change.after, str):
        return sorted(_words(change.before)) == sorted(_words(change.after))
    return change.kind == Kind.REORDERED


def grows(in_a_row: Sequence[Json]) -> bool:
    """Whether answers never shrink and mostly get longer, as when each call appends to something that it keeps."""
    sizes = [
        len(json.dumps(answer.get("spec")) + json.dumps(answer["metadata"].get("annotations"))) for answer in in_a_row
    ]
    return sizes == sorted(sizes) and len(set(sizes)) > max(len(sizes) // 2, 4)


def _place_of(change: Change) -> str:
    """The same for one difference in many answers, even if it adds an entry with a random name."""
    return ".".join(change.field_path) if change.kind == Kind.ADDED else change.path


def _shape(value: object) -> str:
    """A value that gains one more id on each call gains a separator too, so it is not excused as random."""
    return re.sub(r"[\w+/=.-]", "", str(value))


def _renamed(old: Change, new: Change) -> Iterator[Change]:
    if isinstance(key := old.place.location[-1], str):
        yield Change(replace(old.place, path=f"{old.path} (its key)"), Kind.CHANGED, key, new.place.location[-1])
    yield from _leaves(old.place, old.before, new.after)


def _leaves(place: Place, before: Any, after: Any) -> Iterator[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _leaves(place.field(key), before.get(key), after.get(key))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from _leaves(place.item(index, None), *pair)
    elif before != after:
        yield Change(place, Kind.CHANGED, before, after)


def _is_time(change: Change) -> bool:
    """A clock may tick only once a minute, so asking again would not show it."""
    if change.kind != Kind.CHANGED or not isinstance(change.before, str) or not isinstance(change.after, str):
        return False
    return TIME.sub("", change.before) == TIME.sub("", change.after)


def _words(text: str) -> list[str]:
    return re.findall(r"[\w./=-]+", text)
