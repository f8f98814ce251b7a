"""A comparison of two reports, for a terminal and as Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from podconform.common.mutations import Line
from podconform.common.text import abridged, one_line
from podconform.reporting.comparison import Comparison, Difference, Marked
from podconform.reporting.github import fenced

_ROOM = 50_000  # characters. A comment on a pull request takes 65,536
_MOST_LINES = 300  # in a section, so that one leaves room for others
_LONGEST_LINE = 400
_CONTEXT = 60  # characters of a long value before its first difference
_LEGEND = "- only in OLD, + only in NEW, ? hidden or varying"


@dataclass(frozen=True)
class Section:
    title: str  # our own words. Only the lines hold other people's
    lines: list[str]


def headline(found: Comparison) -> str:
    pods = {
        "different": found.count(is_certain=True),
        "the same": found.same,
        "not compared": found.count(is_certain=False),
    }
    counts = ", ".join(f"{count} {word}" for word, count in pods.items() if count) or "none compared"
    checks = f"{len(found.worse) or 'none'} worse" + (f", {len(found.better)} better" if found.better else "")
    return f"{('Same', 'Different', 'Cannot tell')[found.exit_code]}. Pods: {counts}. Checks: {checks}."


def sections(found: Comparison) -> Iterator[Section]:
    """The gravest first, and as many as there is room for."""
    wanted = [
        Section("Checks that got worse", found.worse),
        Section("Cannot tell", found.doubts),
        Section("Notes", found.notes),
        Section(f"Pods that come out differently ({_LEGEND})", _pods(found, is_certain=True)),
        Section("Pods that cannot be compared", _pods(found, is_certain=False)),
        Section("Checks that got better", found.better),
    ]
    room = _ROOM
    for section in (section for section in wanted if section.lines):
        lines = []
        for line in section.lines[:_MOST_LINES]:
            if room > 0:
                lines.append(one_line(line, _LONGEST_LINE))
                room -= len(lines[-1]) + 1
        if rest := len(section.lines) - len(lines):
            lines.append(f"and {rest} more lines, which are left out here")
        yield Section(section.title, lines)


def render_comparison(found: Comparison, sources: Sequence[str]) -> str:
    """All of other people's text is in fences, where GitHub makes no link, mention or emoji of it."""
    blocks = [f"## {headline(found)}", fenced("\n".join(map(one_line, sources)))]
    for section in sections(found):
        blocks += [f"### {section.title}", fenced("\n".join(section.lines), "diff")]
    return "\n\n".join(blocks) + "\n"


def _pods(found: Comparison, *, is_certain: bool) -> list[str]:
    lines: list[str] = []
    for difference, names in sorted(found.pods.items(), key=lambda item: -len(item[1])):
        if difference.is_certain == is_certain:
            lines += ["", f"@@ {abridged(names, 2)}", *_lines_of(difference)]
    return lines[1:]


def _lines_of(difference: Difference) -> Iterator[str]:
    if difference.remark:
        yield f"  {difference.remark}"
    by_path: dict[str, list[Marked]] = {}
    for mark, line in sorted(difference.lines, key=lambda marked: marked[0] == "?"):
        by_path.setdefault(line.path, []).append((mark, line))
    for path, marked in by_path.items():
        values = [_value(line) for _, line in marked]
        if [mark for mark, _ in marked] == ["-", "+"] and values[0] == values[1]:
            yield f"! {path} differs in a hidden part: {values[0]}"
            continue
        same = len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*values, strict=False))))
        is_long = len(values) > 1 and len(path) + max(map(len, values)) > _LONGEST_LINE * 2 // 3
        for (mark, _), value in zip(marked, values, strict=True):
            shown = f"...{value[same - _CONTEXT :]}" if is_long and same > _CONTEXT else value
            yield f"{mark} {path}: {shown}"


def _value(line: Line) -> str:
    return line.after or "(removed)"
