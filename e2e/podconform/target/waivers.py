"""A target's waivers: check ids, each with the reason why its failure is accepted for now."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date

from podconform.common.catalogue import catalogue, names_of
from podconform.common.objects import Json
from podconform.common.text import abridged
from podconform.pods.advice import pointers_for
from podconform.pods.changes import Change
from podconform.pods.ownership import Reorder, unowned
from podconform.target.model import Waiver

# The waived fields of the check that is running, and what it found in them. Its threads share them.
_in_force: list[tuple[tuple[str, ...], list[str]]] = []


def read(entry: str | Json) -> Waiver:
    """Raises ValueError if `expires` is no date."""
    keys: Json = {"reason": entry} if isinstance(entry, str) else entry
    expires = date.fromisoformat(keys["expires"]) if "expires" in keys else None
    return Waiver(" ".join(keys["reason"].split()), tuple(keys.get("fields", ())), expires)


def waiver_for(check_id: str, waivers: Mapping[str, Waiver]) -> Waiver | None:
    return next((waivers[name] for name in names_of(check_id) if name in waivers), None)


@contextmanager
def setting_aside(waiver: Waiver | None, found: list[str]) -> Iterator[None]:
    """Damage to the waiver's fields goes to `found` and does not stop the check, so no other failure can hide."""
    _in_force.append((waiver.fields if waiver and not waiver.has_expired else (), found))
    try:
        yield
    finally:
        _in_force.pop()


def unwaived(damage: Sequence[Change], explanation: str) -> str:
    """The failure that this damage comes to: none if there is no damage, or if the check's waiver covers all of it."""
    fields, found = _in_force[-1] if _in_force else ((), [])
    if not damage or not fields:
        return explanation if damage else ""
    if rest := unowned(damage, [*fields, *map(Reorder, fields)]):
        named = list(pointers_for(rest)) or [change.path for change in rest]
        return f"{explanation}\nNot among the waiver's `fields`: {abridged(named, most=10)}"
    found.append(explanation)
    return ""


def expect_no_damage(damage: Sequence[Change], explanation: str) -> None:
    if failure := unwaived(damage, explanation):
        raise AssertionError(failure)


def problems(waivers: Iterable[str], own_ids: Iterable[str] = ()) -> Iterator[tuple[str, str]]:
    """Each waiver that names no check, and a phrase that follows its key."""
    known = {name for check_id in (*(check.id for check in catalogue()), *own_ids) for name in names_of(check_id)}
    for name in waivers:
        if name not in known:
            close = [check_id for check_id in known if check_id.partition("/")[2] == name]
            close = sorted(close) or difflib.get_close_matches(name, known, n=1, cutoff=0.75)
            advice = f"did you mean {close[0]}?" if close else "`podconform list` prints the ids"
            yield name, f"is not the id of a check; {advice}"
