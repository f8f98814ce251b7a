"""A target's waivers: check ids, each with the reason why its failure is accepted for now."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from podconform.core.catalogue import catalogue, names_of
from podconform.core.report import CheckResult, Outcome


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


def unneeded(waivers: Iterable[str], results: Sequence[CheckResult]) -> Iterator[str]:
    """A warning for each waiver whose check gave an answer, and needed it on no version."""
    for name in waivers:
        named = [check for check in results if name in names_of(check.id)]
        answers = {check.outcome for check in named} - {Outcome.NOT_RUN}
        if answers and not any(check.waived for check in named):
            why = "passed; remove it from `waivers`" if Outcome.PASSED in answers else "is unsupported here"
            yield f"the waiver of {name} was not needed: the check {why}"
