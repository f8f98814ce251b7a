"""What the page shows of the recorded changes: like pods together, and a diff in parts."""

import re
from dataclasses import dataclass, field

from podconform.common.mutations import Answer, Line, Mutation
from podconform.reporting.report import Report

_MOST_SHOWN = 50  # changes that differ
_PART = re.compile(r"spec\.\w*[cC]ontainers\[[^]]*\](?=\.)|metadata|spec")
_REMARKS = {
    Answer.ADMITTED: "unchanged",
    Answer.DENIED: "denied",
    Answer.REFUSED: "made invalid",
    Answer.UNKNOWN: "no clear answer",
}


@dataclass
class Shown:
    """One change, with all the pods that got it."""

    remark: str
    parts: dict[str, list[Line]]  # by container, `metadata` or `spec`, with the paths below it
    versions: dict[str, list[str]] = field(default_factory=dict)  # by the pod's words


def changes_shown(report: Report) -> tuple[list[Shown], int]:
    """With the number of pods that are not among them."""
    shown: dict[object, Shown] = {}
    left_out = 0
    for run in report.runs:
        if not run.mutations:
            continue
        left_out += run.mutations.pods_left_out
        for pod in run.mutations.pods:
            key = _remark(pod), *((line.path, line.before, line.after) for line in pod.lines)
            if key not in shown and len(shown) < _MOST_SHOWN:
                shown[key] = Shown(_remark(pod), _parts(pod.lines))
            if key in shown:
                shown[key].versions.setdefault(pod.title, []).append(run.version)
            else:
                left_out += 1
    return sorted(shown.values(), key=lambda each: not each.parts), left_out


def _remark(pod: Mutation) -> str:
    if pod.lines_left_out:
        return "changed, but left out for the report's size"
    if pod.lines:
        return "1 field" if len(pod.lines) == 1 else f"{len(pod.lines)} fields"
    return _REMARKS[pod.answer]


def _parts(lines: list[Line]) -> dict[str, list[Line]]:
    parts: dict[str, list[Line]] = {}
    for line in lines:
        part = found[0] if (found := _PART.match(line.path)) else ""
        parts.setdefault(part, []).append(Line(line.path[len(part) :].removeprefix("."), line.before, line.after))
    return parts
