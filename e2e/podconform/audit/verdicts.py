"""From what happened to each pod variant, to a verdict on each webhook."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from podconform.core.hooks import Hook
from podconform.core.pods.changes import Change


@dataclass
class Observation:
    """Every field, sent on one pod variant in one namespace."""

    scenario: str
    called: frozenset[Hook] = frozenset()  # all that may have changed a pod
    answered: frozenset[Hook] = frozenset()  # those shown to have answered for every pod
    mutated: bool = False  # whether enough of the fields travelled on pods that some webhook changed
    losses: list[Change] = field(default_factory=list)
    doubts: dict[Hook, str] = field(default_factory=dict)  # each rules a pass out
    gaps: dict[Hook, str] = field(default_factory=dict)  # why this proves nothing of a webhook; another may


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


def judge(hooks: Sequence[Hook], observations: Sequence[Observation]) -> Verdicts:
    clean = [seen for seen in observations if not seen.losses]
    damage = _attribute([seen for seen in observations if seen.losses], clean)
    accused = {hook for entry in damage for hook in entry.candidates}
    verdicts = Verdicts(damage, {}, {})
    for hook in (hook for hook in hooks if hook not in accused):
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
