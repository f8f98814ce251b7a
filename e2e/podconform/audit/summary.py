"""What an audit found, as a result for each webhook."""

from dataclasses import dataclass, field, replace

from podconform.audit.verdicts import Damage, Verdicts
from podconform.core.best_practices import Finding, Level
from podconform.core.hooks import Hook
from podconform.core.pods.advice import brief_advice
from podconform.core.pods.changes import explain
from podconform.core.report import CheckResult, Outcome
from podconform.core.text import one_line
from podconform.reporting.checklist import checklist, exit_code_of, result_of

_KEEPS_FIELDS = "It MUST NOT lose a pod's fields."
_BEST_PRACTICES = "Its settings MUST NOT be able to stop it or the cluster."
_CLUSTER = "Every webhook and policy that may change a new pod MUST be among those that were tested."


@dataclass
class Summary:
    verdicts: Verdicts
    practice: dict[Hook, list[Finding]] = field(default_factory=dict)
    elsewhere: list[Hook] = field(default_factory=list)  # those that do not serve the namespace that was named
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why there can be no pass, beside the webhooks' own reasons

    def results(self) -> list[CheckResult]:
        results = [_damaged(damage) for damage in self.verdicts.damage if damage.candidates]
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

    def lines(self) -> list[str]:
        return checklist(self.results())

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
