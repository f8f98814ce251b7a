"""A target's waivers: check ids, each with the reason why its failure is accepted for now."""

import difflib
from collections.abc import Iterable, Iterator, Mapping

from podconform.common.catalogue import catalogue, names_of


def reason_for(check_id: str, waivers: Mapping[str, str]) -> str:
    return next((" ".join(waivers[name].split()) for name in names_of(check_id) if name in waivers), "")


def problems(waivers: Iterable[str], own_ids: Iterable[str] = ()) -> Iterator[tuple[str, str]]:
    """Each waiver that names no check, and a phrase that follows its key."""
    known = {name for check_id in (*(check.id for check in catalogue()), *own_ids) for name in names_of(check_id)}
    for name in waivers:
        if name not in known:
            close = [check_id for check_id in known if check_id.partition("/")[2] == name]
            close = sorted(close) or difflib.get_close_matches(name, known, n=1, cutoff=0.75)
            advice = f"did you mean {close[0]}?" if close else "`podconform list` prints the ids"
            yield name, f"is not the id of a check; {advice}"
