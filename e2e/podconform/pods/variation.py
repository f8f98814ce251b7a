"""How two answers for one pod differ, and which differences are only random names, times or order."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from podconform.common.documents import Location
from podconform.common.objects import Json
from podconform.pods.changes import Change, Kind, Place
from podconform.pods.diff import diff_pods

_TIME = re.compile(
    r"\d{10,19}(\.\d+)?|\d{4}-?\d\d-?\d\d([T _-]?\d\d[:.-]?\d\d([:.-]?\d\d)?(\.\d+)?)?|\d\d:\d\d(:\d\d)?(\.\d+)?"
)


def without_stamps(changes: Iterable[Change], stamps: Iterable[Change]) -> list[Change]:
    """`stamps` is how two answers for one pod differ. Each excuses one change like it."""
    left = Counter(map(_likeness, stamps))
    kept = []
    for change in changes:
        left[_likeness(change)] -= 1
        if left[_likeness(change)] < 0:
            kept.append(change)
    return kept


def _likeness(change: Change) -> tuple[object, ...]:
    if change.kind != Kind.CHANGED:
        return change.kind, change.field_path  # an entry's name may be what is random
    # A value that gains one more time on each call gains a separator too.
    return change.path, re.sub(r"[\w+/=.-]", "", str(change.after))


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


def place_of(change: Change) -> str:
    """The same for one difference in many answers, even if it adds an entry with a random name."""
    return ".".join(change.field_path) if change.kind == Kind.ADDED else change.path


def random_places(first: Json, in_a_row: Sequence[Json]) -> set[str]:
    """Where answers that came one after another differ from each other. The places are named as in `first`."""
    found = [{place_of(change): repr(change.after) for change in differences(first, answer)} for answer in in_a_row]
    return {place for values in found for place in values if len({other.get(place) for other in found}) > 1}


def grows(in_a_row: Sequence[Json]) -> bool:
    """Whether answers never shrink and mostly get longer, as when each call appends to something that it keeps."""
    sizes = [
        len(json.dumps(answer.get("spec")) + json.dumps(answer["metadata"].get("annotations"))) for answer in in_a_row
    ]
    return sizes == sorted(sizes) and len(set(sizes)) > max(len(sizes) // 2, 4)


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
    return _TIME.sub("", change.before) == _TIME.sub("", change.after)


def _words(text: str) -> list[str]:
    return re.findall(r"[\w./=-]+", text)
