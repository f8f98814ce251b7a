"""What an audit found, its exit code, and the text that says so."""

from dataclasses import dataclass, field

from podconform.audit.hooks import Hook
from podconform.audit.verdicts import Damage, Verdicts
from podconform.core.best_practices import Finding, Level
from podconform.core.pods.changes import explain
from podconform.core.text import one_line

_WORDS = {Level.MUST: "FAILED", Level.ADVICE: "advice"}


@dataclass
class Summary:
    verdicts: Verdicts
    practice: dict[Hook, list[Finding]] = field(default_factory=dict)
    elsewhere: list[Hook] = field(default_factory=list)  # those that do not serve the namespace that was named
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why there can be no pass, beside the webhooks' own reasons

    @property
    def exit_code(self) -> int:
        if self.verdicts.damage or any(f.level == Level.MUST for found in self.practice.values() for f in found):
            return 1
        return 2 if self.verdicts.unproven or self.doubts or (self.elsewhere and not self.verdicts.passed) else 0

    def lines(self) -> list[str]:
        lines = [line for damage in self.verdicts.damage for line in _damage_lines(damage)]
        lines += [_row("unproven", f"{hook}: {why}") for hook, why in self.verdicts.unproven.items()]
        for hook, caveat in self.verdicts.passed.items():
            lines.append(_row("passed", f"{hook}: no field was lost" + f"; {caveat}" * bool(caveat)))
        lines += [_row("skipped", f"{hook}: it does not serve this namespace") for hook in self.elsewhere]
        for hook, findings in self.practice.items():
            rows = [_row(_WORDS[f.level], f.message) for f in findings if f.level in _WORDS]
            unchecked = [f for f in findings if f.level == Level.UNCHECKED]
            if unchecked:
                rules = ", ".join(dict.fromkeys(finding.rule for finding in unchecked))
                rows.append(_row("unknown", f"{rules}: {unchecked[0].message}"))
            lines += ["", one_line(f"Good practice of {hook}:"), *rows] * bool(rows)
        lines += ["", *(one_line(line, 1000) for line in dict.fromkeys(self.notes + self.doubts))]
        return [*lines, "", f"Verdict: {('passed', 'failed', 'could not tell')[self.exit_code]}."]


def _damage_lines(damage: Damage) -> list[str]:
    hooks = sorted(map(str, damage.candidates))
    who = hooks[0] if len(hooks) == 1 else "one of these webhooks" if hooks else "an unknown webhook or policy"
    lines = [_row("FAILED", f"{who} damages pods, such as {damage.scenario}")]
    if len(hooks) > 1:
        lines += [f"  candidate: {one_line(hook)}" for hook in hooks]
    if damage.likeliest:
        lines.append(f"  Most likely {one_line(damage.likeliest.name)}: without it, the others lost nothing.")
    return lines + [f"  {line}" for line in explain(who, damage.losses, every_field_sent=True).split("\n")[1:]]


def _row(word: str, text: str) -> str:
    return f"{word:9}{one_line(text, 1000)}"
