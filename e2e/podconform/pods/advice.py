"""A failure over fields that a webhook does not own, with what would allow the changes if they are meant."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from podconform.common.documents import Location
from podconform.common.errors import CannotTell
from podconform.common.text import one_line
from podconform.pods.changes import Change, Kind, explain
from podconform.pods.generation.samples import INVENTED_FIELD
from podconform.pods.ownership import Reorder, parse_pointer, unowned

_MAX_POINTERS = 40
_FEW_POINTERS = 6
_MAX_LEAVES = 8  # an added object with more fields gets one pointer
_MAX_NAMED = 3


def explain_damage(
    webhook: str, damage: Sequence[Change], *, every_field_sent: bool = False, as_flags: bool = False
) -> str:
    """`as_flags` gives the pointers as flags of `probe`, ready to be pasted."""
    # A webhook that drops one invented field drops hundreds, and those would bury the real ones.
    invented = sorted((c for c in damage if INVENTED_FIELD in c.place.location), key=lambda c: len(c.place.location))
    real = [change for change in damage if INVENTED_FIELD not in change.place.location]
    lines = [explain(webhook, real + invented[:3], every_field_sent=every_field_sent)]
    if invented:
        lines.append(f"{INVENTED_FIELD} stands for a field of a later version; {len(invented)} were damaged.")
    return "\n".join(lines + _advice(real, as_flags))


def brief_advice(damage: Sequence[Change]) -> list[str]:
    """As flags, and only for damage so narrow that it may be meant."""
    is_wide = next(islice(pointers_for(damage), _FEW_POINTERS, None), None)
    return [] if is_wide else _advice(damage, as_flags=True, who="a webhook")


def _advice(real: Sequence[Change], as_flags: bool, who: str = "it") -> list[str]:
    lines = []
    pointers = list(islice(pointers_for(real), _MAX_POINTERS + 1))
    for flag, key, what, of_lists in (
        ("--allow", "owns", "owns these", False),
        ("--allow-reorder", "reorders", "means to reorder these", True),
    ):
        chosen = [shlex.quote(one_line(p)) for p in pointers[:_MAX_POINTERS] if isinstance(p, Reorder) == of_lists]
        if chosen and as_flags:
            lines.append(f"If {who} {what}, say so: {' '.join(f'{flag} {pointer}' for pointer in chosen)}")
        elif chosen:
            lines.append(f"If it {what}, say so in `{key}` or with {flag}: {' '.join(chosen)}")
    if len(pointers) > _MAX_POINTERS:
        lines.append(f"Those are only the first {_MAX_POINTERS} pointers.")
    if lost := list(dict.fromkeys(one_line(change.path) for change in real if change.kind == Kind.REMOVED)):
        others = f" and {len(lost) - _MAX_NAMED} more" if len(lost) > _MAX_NAMED else ""
        lines.append(
            f"Warning: that would hide the loss of {', '.join(lost[:_MAX_NAMED])}{others}. "
            "Allow only what it removes on purpose."
        )
    return lines


def pointers_for(damage: Sequence[Change]) -> Iterator[str]:
    """The narrowest pointers that allow these changes on any pod, without those that a shorter one covers."""
    wanted: dict[tuple[str, bool], list[Change]] = defaultdict(list)
    for change in damage:
        for pointer in _pointers_of(change):
            wanted[pointer, change.kind == Kind.REORDERED].append(change)
    given: list[str] = []
    for text, is_reorder in sorted(wanted):
        try:
            parse_pointer(text)
        except CannotTell:  # such as the pod's `kind`, which no webhook can own
            continue
        if unowned(wanted[text, is_reorder], given):
            given.append(Reorder(text) if is_reorder else text)
            yield given[-1]


def _pointers_of(change: Change) -> list[str]:
    location = change.place.location
    if change.kind != Kind.ADDED:
        return [_pointer_to(location)]
    leaves = list(islice(_leaves(location, change.after), _MAX_LEAVES + 1))
    return leaves if len(leaves) <= _MAX_LEAVES else [_pointer_to(location)]


def _leaves(location: Location, added: Any) -> Iterator[str]:
    """To own a whole object would also allow removing its fields from a pod that has them."""
    if isinstance(location[-1], int):
        yield f"{_pointer_to(location[:-1])}/-"
    elif added and isinstance(added, list):
        yield f"{_pointer_to(location)}/-"
    elif added and isinstance(added, dict):
        for key, value in added.items():
            yield from _leaves((*location, key), value)
    else:
        yield _pointer_to(location)


def _pointer_to(location: Location) -> str:
    return "".join("/*" if isinstance(at, int) else "/" + at.replace("~", "~0").replace("/", "~1") for at in location)
