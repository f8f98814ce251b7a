"""A failure over fields that a webhook does not own, with what would allow the changes if they are meant."""

import shlex
from collections.abc import Sequence

from podconform.core.generation.samples import INVENTED_FIELD
from podconform.core.pods.changes import Change, Kind, explain
from podconform.core.text import one_line

_MAX_POINTERS = 12


def explain_damage(
    webhook: str, damage: Sequence[Change], *, every_field_sent: bool = False, as_flags: bool = False
) -> str:
    """`as_flags` words the advice for `probe`, and not for a target file."""
    # A webhook that drops one invented field drops hundreds, and those would bury the real ones.
    invented = sorted((c for c in damage if INVENTED_FIELD in c.place.location), key=lambda c: len(c.place.location))
    shown = [change for change in damage if INVENTED_FIELD not in change.place.location] + invented[:3]
    lines = [explain(webhook, shown, every_field_sent=every_field_sent)]
    if invented:
        lines.append(f"{INVENTED_FIELD} stands for a field of a later version; {len(invented)} were damaged.")
    if all(change.kind in (Kind.ADDED, Kind.CHANGED) for change in damage):
        pointers = [shlex.quote(one_line(pointer)) for pointer in dict.fromkeys(map(_narrowest_pointer, damage))]
        words = [f"--allow {pointer}" if as_flags else pointer for pointer in pointers[:_MAX_POINTERS]]
        lines.append(f"Nothing was lost. If it owns these, say so{'' if as_flags else ' in `owns`'}: {' '.join(words)}")
    return "\n".join(lines)


def _narrowest_pointer(change: Change) -> str:
    """One that allows this change on any pod."""
    location = change.place.location
    steps = [
        "*" if isinstance(at, int) else text for at, text in zip(location, change.pointer.split("/")[1:], strict=True)
    ]
    if change.kind == Kind.ADDED and isinstance(location[-1], int):
        steps[-1] = "-"
    return "/" + "/".join(steps)
