"""From what happened to each pod variant, to a verdict and a result for each webhook."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from podconform.common.mutators import Mutator
from podconform.common.text import one_line
from podconform.pods.advice import brief_advice
from podconform.pods.changes import Change, explain
from podconform.reporting.checklist import exit_code_of, result_of
from podconform.reporting.report import CheckResult, Outcome
from podconform.review.hooks import Hook
from podconform.review.practices import Finding, Level

_KEEPS_FIELDS = "It MUST NOT lose a pod's fields, or crash on one."
_BEST_PRACTICES = "Its settings MUST NOT be able to stop it or the cluster."
_CLUSTER = "Every webhook and policy that may change a new pod MUST be among those that were tested."


@dataclass
class Observation:
    """Every field, sent on one pod variant in one namespace."""

    scenario: str
    called: frozenset[Hook] = frozenset()  # all that may have changed a pod
    answered: frozenset[Hook] = frozenset()  # those shown to have answered for every pod
    mutated: bool = False  # whether enough of the fields travelled on pods that some webhook changed
    losses: list[Change] = field(default_factory=list)
    crashes: dict[Hook, str] = field(default_factory=dict)
    doubts: dict[Hook, str] = field(default_factory=dict)  # each rules a pass out
    gaps: dict[Hook, str] = field(default_factory=dict)  # why this proves nothing of a webhook; another may
    ledger: list[Mutator] = field(default_factory=list)


@dataclass
class Damage:
    candidates: frozenset[Hook]  # empty when no webhook that we know of was called
    losses: list[Change]
    scenario: str
    likeliest: Hook | None = None


@dataclass
class Verdicts:
    damage: list[Damage]
    passed: dict[Hook, str]  # with a caveat, if there is one
    unproven: dict[Hook, str]
    crashed: dict[Hook, str] = field(default_factory=dict)


def judge(hooks: Sequence[Hook], observations: Sequence[Observation]) -> Verdicts:
    clean = [seen for seen in observations if not seen.losses]
    damage = _attribute([seen for seen in observations if seen.losses], clean)
    accused = {hook for entry in damage for hook in entry.candidates}
    crashed = {hook: why for seen in observations for hook, why in seen.crashes.items() if hook not in accused}
    verdicts = Verdicts(damage, {}, {}, crashed)
    for hook in (hook for hook in hooks if hook not in accused and hook not in crashed):
        doubts = [seen.doubts[hook] for seen in observations if hook in seen.doubts]
        proofs = [seen for seen in clean if hook in seen.answered and seen.mutated]
        if doubts or not proofs:
            verdicts.unproven[hook] = doubts[0] if doubts else _why_unproven(hook, observations)
        elif company := min((seen.called - {hook} for seen in proofs), key=len):
            verdicts.passed[hook] = (
                f"it was always called with {names(company)}, so the changes seen may not be its own"
            )
        else:
            verdicts.passed[hook] = ""
    return verdicts


def names(hooks: Iterable[Hook]) -> str:
    return ", ".join(sorted(hook.name for hook in hooks))


def _attribute(damaged: list[Observation], clean: list[Observation]) -> list[Damage]:
    # Some webhooks damage only the pods that they mutate, so a pod that one merely saw does not clear it.
    cleared = {hook for seen in clean if len(seen.called) == 1 and seen.mutated for hook in seen.answered}
    harmless_once = {hook for seen in clean for hook in seen.answered}
    found: dict[frozenset[Hook], Damage] = {}
    explained: dict[frozenset[Hook], set[tuple[str, ...]]] = defaultdict(set)
    for seen in sorted(damaged, key=lambda seen: len(seen.called - cleared)):
        candidates = seen.called - cleared or seen.called
        known = {path for group, paths in explained.items() if group and group <= seen.called for path in paths}
        if fresh := [change for change in seen.losses if not _is_among(change.field_path, known)]:
            others = candidates - harmless_once
            likeliest = next(iter(others)) if len(others) == 1 < len(candidates) else None
            found.setdefault(candidates, Damage(candidates, [], seen.scenario, likeliest)).losses.extend(fresh)
            explained[candidates] |= {change.field_path for change in fresh}
    return list(found.values())


def _is_among(path: tuple[str, ...], known: set[tuple[str, ...]]) -> bool:
    """Where the API server puts an empty object in the place of a lost one, the loss shows further down."""
    return any(path[:length] in known for length in range(3, len(path))) or path in known


def _why_unproven(hook: Hook, observations: Sequence[Observation]) -> str:
    answered = [seen for seen in observations if hook in seen.answered]
    if masked := [seen for seen in answered if seen.losses and len(seen.called) > 1]:
        return f"it was called with {names(masked[0].called - {hook})}, whose damage would hide its own"
    if answered:
        return "it changed no pod, and some webhooks damage only those that they change; give one with --pod"
    gaps = [seen.gaps[hook] for seen in observations if hook in seen.gaps]
    return gaps[-1] if gaps else "no pod reached it; name a namespace that it serves with --namespace, or use --pod"


@dataclass
class Summary:
    verdicts: Verdicts
    practice: dict[Hook, list[Finding]] = field(default_factory=dict)
    elsewhere: list[Hook] = field(default_factory=list)  # those that do not serve the namespace that was named
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why there can be no pass, beside the webhooks' own reasons
    mutators: list[Mutator] = field(default_factory=list)

    def results(self) -> list[CheckResult]:
        results = [_damaged(damage) for damage in self.verdicts.damage if damage.candidates]
        results += [result_of(f"audit/{hook}", _KEEPS_FIELDS, why) for hook, why in self.verdicts.crashed.items()]
        for hook, why in self.verdicts.unproven.items():
            results.append(result_of(f"audit/{hook}", _KEEPS_FIELDS, doubt=one_line(why, 1000)))
        for hook, caveat in self.verdicts.passed.items():
            results.append(replace(result_of(f"audit/{hook}", _KEEPS_FIELDS), notes=[caveat] if caveat else []))
        for hook in self.elsewhere:
            reason = "it does not serve this namespace"
            results.append(CheckResult(f"audit/{hook}", "audit", Outcome.UNSUPPORTED, _KEEPS_FIELDS, reason))
        results += [_practice(hook, findings) for hook, findings in self.practice.items() if findings]
        return [*results, self._cluster()]

    @property
    def exit_code(self) -> int:
        return exit_code_of(self.results())

    def _cluster(self) -> CheckResult:
        doubts = [one_line(doubt, 1000) for doubt in dict.fromkeys(self.doubts)]
        if self.elsewhere and not (self.verdicts.passed or self.verdicts.unproven or self.verdicts.damage):
            doubts.append("No webhook serves this namespace.")
        if self.verdicts.unproven and not doubts:
            doubts.append("Not every webhook could be tested.")
        unknown = [_damaged(damage).message for damage in self.verdicts.damage if not damage.candidates]
        result = result_of("audit/the cluster", _CLUSTER, "\n".join(unknown), "\n".join(doubts))
        result.notes = (doubts if unknown else []) + [one_line(note, 1000) for note in dict.fromkeys(self.notes)]
        return result


def _damaged(damage: Damage) -> CheckResult:
    hooks = sorted(map(str, damage.candidates))
    who = "It" if len(hooks) == 1 else "One of these webhooks" if hooks else "An unknown webhook or policy"
    lines = [one_line(f"{who} damages pods, such as {damage.scenario}", 1000)]
    if len(hooks) > 1:
        lines += [f"candidate: {one_line(hook)}" for hook in hooks]
    if damage.likeliest:
        lines.append(f"Most likely {one_line(damage.likeliest.name)}: without it, the others lost nothing.")
    lines += explain(who, damage.losses, every_field_sent=True).split("\n")[1:] + brief_advice(damage.losses)
    return result_of(f"audit/{' or '.join(hooks)}", _KEEPS_FIELDS, "\n".join(lines))


def _practice(hook: Hook, findings: list[Finding]) -> CheckResult:
    lines = {level: [one_line(f.message or f.rule, 1000) for f in findings if f.level == level] for level in Level}
    result = result_of(f"best-practices/settings of {hook}", _BEST_PRACTICES, "\n".join(lines[Level.MUST]))
    result.warnings = lines[Level.ADVICE]
    if rules := dict.fromkeys(finding.rule for finding in findings if finding.level == Level.UNCHECKED):
        result.notes = [f"Not checked: {', '.join(rules)}: {lines[Level.UNCHECKED][0]}"]
    return result
