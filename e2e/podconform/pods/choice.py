"""Which of many pods are swept. A sweep takes hundreds of calls, so the others are only sent as they are."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence

from podconform.common.objects import Json, dig
from podconform.common.text import abridged
from podconform.pods.changes import Change
from podconform.pods.schema import UNKNOWN, builtin_schema

FEW = 8  # so many are all swept
_MOST = 24  # for the sake of what is added, whose names may be new each time


class Choice:
    """Pods that are treated alike most likely take one way through a webhook, so one stands for the others."""

    def __init__(self, groups: Mapping[str, Collection[str]]) -> None:
        """Each of the `groups` of names gets a pod of its own, and a changed one if it has any."""
        self._groups = groups
        self._traits: dict[str, tuple[set[str], ...]] = {}  # from the gravest kind to the slightest

    def add(self, name: str, pod: Json, changes: Sequence[Change], events: Iterable[str] = ()) -> None:
        """`events` are words for whatever else happened to it, such as a refusal."""
        outcome = {*events, *(f"{_field_of(change)} {change.kind}" for change in changes)} or {"left alone"}
        outcome |= {f"changed in {group}" for group, names in self._groups.items() if changes and name in names}
        outcome |= {group for group, names in self._groups.items() if name in names}
        own = {".".join(path) for path in builtin_schema().paths_in(pod)}
        own |= {key for part in ("labels", "annotations") for key in dig(pod, "metadata", part, default={})}
        self._traits[name] = tuple(set(map(sys.intern, kind)) for kind in (outcome, marks_of(changes), own))

    def pass_over(self, name: str) -> None:
        self._traits[name] = set(), set(), set()

    def chosen(self) -> list[str]:
        """One for each field that is changed, then for each thing that is added, then those least like the rest."""
        chosen: list[str] = []
        seen: tuple[set[str], ...] = set(), set(), set()

        def news(name: str) -> list[int]:
            return [len(traits - known) for traits, known in zip(self._traits[name], seen, strict=True)]

        while self._traits:
            outcomes, additions, others = news(best := max(self._traits, key=news))
            if not (outcomes or (additions and len(chosen) < _MOST) or (others and len(chosen) < FEW)):
                break
            chosen.append(best)
            for traits, known in zip(self._traits[best], seen, strict=True):
                known |= traits
        return chosen

    def notes(self, chosen: Sequence[str]) -> list[str]:
        rest = [name for name in self._traits if name not in chosen]
        swept = [f"Swept with every field: {name}." for name in chosen]
        return swept + ([f"Only sent as they are ({len(rest)}): {abridged(rest)}."] if rest else [])


def marks_of(changes: Iterable[Change]) -> frozenset[str]:
    """What tells one mutator's changes from another's, whatever the pod's own containers are called."""
    return frozenset(
        f"{'.'.join(c.field_path)} {c.kind} {dig(c.after, 'name') or dig(c.after, 'key')}" for c in changes
    )


def _field_of(change: Change) -> str:
    """With no map keys or unknown fields, of which there is no end."""
    location = change.place.location
    known = sum(field is not UNKNOWN for field in builtin_schema().along(location))
    return ".".join(builtin_schema().field_path(location[:known]))
