"""An audit's results: one for each mutator, and one for the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from podconform.audit.verdicts import Damage, Observation, Verdicts, names
from podconform.common.mutators import Mutator, summed
from podconform.common.text import abridged, one_line
from podconform.pods.advice import brief_advice
from podconform.pods.changes import explain
from podconform.pods.gates import LATER, switched_on_in
from podconform.reporting.checklist import exit_code_of, result_of
from podconform.reporting.report import CheckResult, Outcome
from podconform.review.hooks import Hook
from podconform.review.practices import Finding, Level

_KEEPS_FIELDS = "It MUST NOT lose a pod's fields, or crash on one."
_ELSEWHERE = "it does not serve this namespace"
_BEST_PRACTICES = "Its settings MUST NOT be able to stop it or the cluster."
_CLUSTER = "Every webhook and policy that may change a pod or its template MUST be among those that were tested."


@dataclass
class Summary:
    verdicts: Verdicts
    practice: dict[Hook, list[Finding]] = field(default_factory=dict)
    elsewhere: list[Hook] = field(default_factory=list)  # those that do not serve the namespace that was named
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why there can be no pass, beside the webhooks' own reasons
    observations: Sequence[Observation] = ()
    warnings: list[str] = field(default_factory=list)  # about the pods of `--pod`

    def results(self) -> list[CheckResult]:
        results = [_damaged(damage) for damage in self.verdicts.damage if damage.candidates]
        results += [result_of(f"audit/{hook}", _KEEPS_FIELDS, why) for hook, why in self.verdicts.crashed.items()]
        for hook, why in self.verdicts.unproven.items():
            results.append(result_of(f"audit/{hook}", _KEEPS_FIELDS, doubt=one_line(why, 1000)))
        results += [result_of(f"audit/{hook}", _KEEPS_FIELDS) for hook in self.verdicts.passed]
        by_id = {result.id: result for result in results}
        for hook in dict.fromkeys(hook for seen in self.observations for hook in seen.answered):
            if result := by_id.get(f"audit/{hook}"):
                _add_advice(result, hook, [seen for seen in self.observations if hook in seen.answered])
        for hook in self.elsewhere:
            results.append(CheckResult(f"audit/{hook}", "audit", Outcome.UNSUPPORTED, _KEEPS_FIELDS, _ELSEWHERE))
        results += [_practice(hook, findings) for hook, findings in self.practice.items() if findings]
        return [*results, self._cluster()]

    @property
    def mutators(self) -> list[Mutator]:
        """Of a policy's bindings, the gravest finding counts."""
        verdicts, findings = self.verdicts, list[tuple[Hook, str]]()
        findings += [(hook, "damaging") for each in verdicts.damage for hook in each.candidates if each.is_certain]
        findings += [(hook, "damaging") for hook in verdicts.crashed]
        for each in verdicts.damage:
            findings += [
                (hook, f"not tested: one of {names(each.candidates)} damages pods") for hook in each.candidates
            ]
        findings += [(hook, f"not tested: {one_line(why, 300)}") for hook, why in verdicts.unproven.items()]
        findings += [(hook, "sound") for hook in verdicts.passed]
        findings += [(hook, f"not tested: {_ELSEWHERE}") for hook in self.elsewhere]
        counted = (line for seen in self.observations for line in seen.ledger)
        return summed([*(Mutator(hook.name, finding=finding) for hook, finding in findings), *counted])

    @property
    def exit_code(self) -> int:
        return exit_code_of(self.results())

    def _cluster(self) -> CheckResult:
        doubts = [one_line(doubt, 1000) for doubt in dict.fromkeys(self.doubts)]
        if self.elsewhere and not (self.verdicts.passed or self.verdicts.unproven or self.verdicts.damage):
            doubts.append("No webhook serves this namespace.")
        is_unclear = any(each.candidates and not each.is_certain for each in self.verdicts.damage)
        if (self.verdicts.unproven or is_unclear) and not doubts:
            doubts.append("Not every mutator could be tested.")
        unknown = [_damaged(damage).message for damage in self.verdicts.damage if not damage.candidates]
        result = result_of("audit/the cluster", _CLUSTER, "\n".join(unknown), "\n".join(doubts))
        result.warnings = self.warnings
        result.notes = (doubts if unknown else []) + [one_line(note, 1000) for note in dict.fromkeys(self.notes)]
        return result


def _damaged(damage: Damage) -> CheckResult:
    hooks = sorted(map(str, damage.candidates))
    who = "It" if len(hooks) == 1 else "One of these" if hooks else "An unknown webhook or policy"
    lines = [one_line(f"{who} damages pods, such as {damage.scenario}", 1000)]
    if len(hooks) > 1:
        lines += [*(f"candidate: {one_line(hook)}" for hook in hooks), "--direct may tell them apart."]
    if damage.likeliest:
        lines.append(f"Most likely {one_line(damage.likeliest.name)}: without it, the others lost nothing.")
    lines += explain(who, damage.losses, every_field_sent=True).split("\n")[1:] + brief_advice(damage.losses)
    return result_of(f"audit/{' or '.join(hooks)}", _KEEPS_FIELDS, "\n".join(lines))


def _add_advice(result: CheckResult, hook: Hook, answered: Sequence[Observation]) -> None:
    later = {change.field_path for seen in answered for change in seen.later_losses}
    for minor in sorted({switched_on_in(path) for path in later}):
        paths = abridged(sorted(".".join(path) for path in later if switched_on_in(path) == minor), 12)
        when = f"in Kubernetes 1.{minor}{' or later' if minor == LATER else ''}" if minor else "by a feature gate"
        result.warnings.append(f"It will lose fields that are switched on {when}: {paths}.")
    for refusal in dict.fromkeys(refusal for seen in answered for refusal in seen.later_refusals):
        result.warnings.append(one_line(f"After an upgrade it will fail on {refusal}", 1000))
    if hook.policy or not (timed := [seen for seen in answered if seen.seconds]):
        return
    fewest = min(len(seen.called) for seen in timed)
    seconds = max(seen.seconds for seen in timed if len(seen.called) == fewest)
    latency = f"Its slowest answer took at most {seconds * 1000:.0f} ms, and its time-out is {hook.seconds} s."
    (result.warnings if fewest == 1 and seconds > hook.seconds / 2 else result.notes).append(latency)


def _practice(hook: Hook, findings: list[Finding]) -> CheckResult:
    lines = {level: [one_line(f.message or f.rule, 1000) for f in findings if f.level == level] for level in Level}
    result = result_of(f"best-practices/settings of {hook}", _BEST_PRACTICES, "\n".join(lines[Level.MUST]))
    result.warnings = lines[Level.ADVICE]
    if rules := dict.fromkeys(finding.rule for finding in findings if finding.level == Level.UNCHECKED):
        result.notes = [f"Not checked: {', '.join(rules)}: {lines[Level.UNCHECKED][0]}"]
    return result
