"""What differs between two reports: in what became of the same pods, and in the outcomes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from podconform.common.digests import KEY_VARIABLE
from podconform.common.mutations import Answer, Line, Mutation, Mutations
from podconform.common.text import abridged
from podconform.reporting.report import CheckResult, Outcome, Run
from podconform.reporting.verdict import was_lost

Marked = tuple[str, Line]  # after `-` if only OLD has it, `+` if only NEW has it, and `?` if it cannot be compared

_OTHER_KEY = f"Hidden values cannot be compared, as the reports have different keys. Give both runs one {KEY_VARIABLE}."
_ONE_DIRECT = "Only one report's pods went through an API server, whose defaults show as differences. Use probe --k8s."


@dataclass(frozen=True)
class Difference:
    """Of one pod. Pods that have an equal one are shown together."""

    is_certain: bool
    remark: str = ""
    lines: tuple[Marked, ...] = ()


@dataclass
class Comparison:
    same: int = 0  # pods
    pods: dict[Difference, list[str]] = field(default_factory=dict)
    worse: list[str] = field(default_factory=list)  # checks
    better: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    lacks_pods: bool = False

    def count(self, *, is_certain: bool) -> int:
        return sum(len(names) for difference, names in self.pods.items() if difference.is_certain == is_certain)

    @property
    def exit_code(self) -> int:
        if not self.lacks_pods and (self.worse or self.count(is_certain=True)):
            return 1
        return 2 if self.lacks_pods or self.doubts or self.pods else 0


def compare(old: Sequence[Run], new: Sequence[Run]) -> Comparison:
    found = Comparison()
    pairs = [(one, other) for one in old for other in new if one.version == other.version]
    if not pairs and 1 in (len(old), len(new)):  # a policy may need a later version than the webhook was tested on
        pairs = [(one, other) for one in old for other in new]
    for side, runs, paired in ("OLD", old, [one for one, _ in pairs]), ("NEW", new, [other for _, other in pairs]):
        for run in runs:
            if not any(run is each for each in paired):
                found.doubts.append(f"Only {side} has a run on {run.version}.")
            elif run.error:
                found.doubts.append(f"In {side} [{run.label}], set-up failed or was cut short.")
            elif run.mutations is None:
                why = "It is an audit's" if run.provider == "audit" else "It is from before 0.2.0, or no check started"
                found.doubts.append(f"{side} [{run.label}] records no pods, so only outcomes are compared. {why}.")
    for one, other in pairs:
        where = f" [{' to '.join(dict.fromkeys([one.version, other.version]))}]" if pairs[1:] else ""
        _compare_checks(one, other, where, found)
        if one.mutations and other.mutations:
            _compare_pods(one.mutations, other.mutations, where, found)
        else:
            found.lacks_pods = True
    found.doubts, found.notes = list(dict.fromkeys(found.doubts)), list(dict.fromkeys(found.notes))
    return found


def _compare_checks(old: Run, new: Run, where: str, found: Comparison) -> None:
    before, after = _gravest(old.checks), _gravest(new.checks)
    # Much that applies to a webhook does not to the policy that replaces it. Its pods must still not be denied.
    is_one_subject = {each.name for each in old.mutators} == {each.name for each in new.mutators}
    one_sided = []
    for name in before | after:
        was, now = before.get(name), after.get(name)
        ranks = _rank(was), _rank(now)
        step = f"{name}{where}: {_word(was)}, now {_word(now)}"
        if was and now and ranks[0] is not None and ranks[1] is not None:
            if ranks[0] != ranks[1]:
                (found.worse if ranks[1] > ranks[0] else found.better).append(step)
            elif is_one_subject and _warned_lines(now) > _warned_lines(was):
                found.worse.append(f"{step} of more")
        elif now and ranks[0] is not None and _is_no_longer_tested(now, is_one_subject and old.version == new.version):
            found.doubts.append(step)
        elif ranks[1] and was and was.outcome == Outcome.UNSUPPORTED:
            found.worse.append(step)
        elif now and (now.fails_the_run or (was_lost(now) and not (now.inconclusive and was and was.inconclusive))):
            found.doubts.append(step)
        elif ranks != (None, None):
            one_sided.append(name)
    if one_sided:
        found.notes.append(f"Not compared, as only one report has their outcome{where}: {abridged(one_sided, 5)}.")


def _warned_lines(check: CheckResult) -> int:
    """Their words hold random names."""
    return sum(len(warning.splitlines()) for warning in check.warnings) if check.outcome == Outcome.PASSED else 0


def _is_no_longer_tested(check: CheckResult, should_apply: bool) -> bool:
    is_expected = should_apply or check.group == "valid-output"
    return check.inconclusive or (check.outcome == Outcome.UNSUPPORTED and is_expected)


def _gravest(checks: Sequence[CheckResult]) -> dict[str, CheckResult]:
    """A second entry for one id must not hide a failure."""
    return {check.id: check for check in sorted(checks, key=lambda check: _rank(check) or 0)}


def _rank(check: CheckResult | None) -> int | None:
    """None if it was not judged. A waiver makes no failure better."""
    if check and check.outcome == Outcome.PASSED:
        return 1 if check.warnings else 0
    return 2 if check and check.outcome == Outcome.FAILED else None


def _word(check: CheckResult | None) -> str:
    if not check:
        return "absent"
    return f"{check.outcome} and waived" if check.waived else check.shown_as


def _compare_pods(old: Mutations, new: Mutations, where: str, found: Comparison) -> None:
    has_key = bool(old.key) and old.key == new.key
    for side, mutations in ("OLD", old), ("NEW", new):
        if mutations.pods_left_out:
            found.doubts.append(f"{side}{where} left out {mutations.pods_left_out} of its pods.")
    if not any(pod.is_changed for pod in (*old.pods, *new.pods)):
        found.doubts.append(f"Neither report shows a change to any pod{where}.")
    for one, other in _paired(old.pods, new.pods, has_key):
        if one and other:
            name, difference = other.title, _difference(one, other, has_key)
            if one.namespace != other.namespace and old.direct == new.direct:
                found.notes.append(
                    f"OLD's namespace is {_or_plain(one.namespace)}, NEW's {_or_plain(other.namespace)}."
                )
        else:
            name = next(pod.title for pod in (one, other) if pod)
            difference = Difference(False, f"Only {'OLD' if one else 'NEW'} was given this pod.")
        if not difference:
            found.same += 1
            continue
        found.pods.setdefault(difference, []).append(name + where)
        if not has_key and any(line.is_hidden for _, line in difference.lines):
            found.notes.append(_OTHER_KEY)
        if difference.lines and old.direct != new.direct:
            found.notes.append(_ONE_DIRECT)


def _or_plain(namespace: str) -> str:
    return namespace or "without labels"


def _paired(
    old: Sequence[Mutation], new: Sequence[Mutation], has_key: bool
) -> Iterator[tuple[Mutation | None, Mutation | None]]:
    """By content, and first within like namespaces. Pods that nothing tells apart are paired in their order."""

    def content(pod: Mutation) -> str:
        return pod.pod_digest if has_key else pod.pod

    identities: list[Callable[[Mutation], object]] = [lambda pod: (content(pod), pod.namespace), content]
    for identity in identities:
        free: dict[object, list[Mutation]] = defaultdict(list)
        for pod in old:
            free[identity(pod)].append(pod)
        unpaired = []
        for pod in new:
            if twins := free[identity(pod)]:
                yield twins.pop(0), pod
            else:
                unpaired.append(pod)
        old, new = [pod for twins in free.values() for pod in twins], unpaired
    yield from ((pod, None) for pod in old)
    yield from ((None, pod) for pod in new)


def _difference(old: Mutation, new: Mutation, has_key: bool) -> Difference | None:
    """None only if it is shown that there is none."""
    if unknown := [side for side, pod in (("OLD", old), ("NEW", new)) if pod.answer == Answer.UNKNOWN]:
        return Difference(False, f"It got no clear answer in {' and '.join(unknown)}.")
    if old.answer != new.answer:
        return Difference(True, f"It was {old.answer}, and is now {new.answer}.")
    if old.answer == Answer.REFUSED:
        return Difference(False, "The API server refuses what both make of it.")
    has_digests = has_key and bool(old.digest and new.digest)
    differs = has_digests and old.digest != new.digest
    if old.lines_left_out or new.lines_left_out:
        if has_digests and not differs:
            return None
        is_certain = differs or old.is_changed != new.is_changed
        return Difference(
            is_certain, "Its lines were left out, for the report's size. Run with fewer pods to see them."
        )
    lines = tuple(_marked(old.lines, new.lines, has_key))
    if not (lines or differs):
        return None
    return Difference(differs or any(mark != "?" for mark, _ in lines), lines=lines)


def _marked(old: Sequence[Line], new: Sequence[Line], has_key: bool) -> Iterator[Marked]:
    """Without their digests, so that like pods have equal lines."""

    def identity(line: Line) -> object:
        return line.digest if has_key else (line.path, line.after)

    def is_unsure(line: Line) -> bool:
        return line.varies or (line.is_hidden and not has_key)

    shared = Counter(map(identity, old)) & Counter(map(identity, new))
    by_path: dict[str, list[Marked]] = defaultdict(list)
    for mark, lines in ("-", old), ("+", new):
        twins = shared.copy()
        for line in lines:
            twins[identity(line)] -= 1
            if twins[identity(line)] < 0 or is_unsure(line):
                by_path[line.path].append((mark, Line(line.path, line.before, line.after)))
    for path, marked in by_path.items():
        # A field that only one side sets is a difference, whatever its hidden value.
        has_twin = len({mark for mark, _ in marked}) > 1 or Line(path, "", "").is_hidden
        if any(line.varies or (has_twin and is_unsure(line)) for _, line in marked):
            yield from dict.fromkeys(("?", line) for _, line in marked)
        else:
            yield from marked
