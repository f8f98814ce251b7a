"""From what happened to each pod variant, to a verdict for each mutator."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from podconform.audit.reach import namespace_named_by
from podconform.audit.scenario import kinds_for
from podconform.common.mutators import Mutator
from podconform.common.text import abridged
from podconform.pods.changes import Change
from podconform.pods.workloads import Resource
from podconform.review.hooks import Hook

UNLISTED = "unlisted"  # in the place of a configuration's name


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
    base: str = ""  # the words for its pod, whatever labels and namespace it got
    marks: frozenset[str] = frozenset()  # the changes to that pod
    seconds: float = 0  # that the slowest request took
    later_losses: list[Change] = field(default_factory=list)  # of fields that this cluster does not take yet
    later_refusals: list[str] = field(default_factory=list)  # of pods with such fields
    workload: Resource | None = None  # as whose template the pods were sent


@dataclass
class Damage:
    candidates: frozenset[Hook]  # empty when no webhook that we know of was called
    losses: list[Change]
    scenario: str
    likeliest: Hook | None = None

    @property
    def is_certain(self) -> bool:
        return len({hook.name for hook in self.candidates}) == 1


@dataclass
class Verdicts:
    damage: list[Damage]
    passed: list[Hook]
    unproven: dict[Hook, str]
    crashed: dict[Hook, str] = field(default_factory=dict)


def judge(hooks: Sequence[Hook], observations: Sequence[Observation]) -> Verdicts:
    clean = [seen for seen in observations if not seen.losses]
    damage = _attribute([seen for seen in observations if seen.losses], clean)
    accused = {hook for entry in damage for hook in entry.candidates}
    crashed = {hook: why for seen in observations for hook, why in seen.crashes.items() if hook not in accused}
    verdicts = Verdicts(damage, [], {}, crashed)
    for hook in (hook for hook in hooks if hook not in accused and hook not in crashed):
        doubts = [seen.doubts[hook] for seen in observations if hook in seen.doubts]
        proofs = [seen for seen in clean if hook in seen.answered and seen.mutated]
        if doubts or not proofs:
            verdicts.unproven[hook] = doubts[0] if doubts else _why_unproven(hook, observations)
        elif gap := _untested_kind(hook, observations):
            verdicts.unproven[hook] = gap
        elif any(is_its_own_change(hook, seen, observations) for seen in proofs):
            verdicts.passed.append(hook)
        else:
            company = names(min(proofs, key=lambda seen: len(seen.called)).called - {hook})
            verdicts.unproven[hook] = f"the changes seen may all be by {company}; --direct tells them apart"
    return verdicts


def is_its_own_change(hook: Hook, seen: Observation, observations: Sequence[Observation]) -> bool:
    """It was called alone, or the pod got a change that the others do not make to it without this one."""
    others = seen.called - {hook}
    without = [other for other in observations if other.base == seen.base and other.called <= others]
    others_seen, their_marks = {h for other in without for h in other.called}, {m for o in without for m in o.marks}
    return not others or (others == others_seen and bool(seen.marks - their_marks))


def names(hooks: Iterable[Hook]) -> str:
    return abridged(sorted({hook.name for hook in hooks}), 8)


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


def _untested_kind(hook: Hook, observations: Sequence[Observation]) -> str:
    """Its code for pods and its code for workloads may have nothing in common."""
    for kind in kinds_for(hook) if hook.configuration != UNLISTED else ():
        of_kind = [seen for seen in observations if seen.workload == kind]
        if not any(hook in seen.answered and not seen.losses for seen in of_kind):
            gaps = [f": {seen.gaps[hook]}" for seen in of_kind if hook in seen.gaps]
            return f"it was not shown to leave a {kind.kind if kind else 'Pod'} intact{''.join(gaps[-1:])}"
    return ""


def _why_unproven(hook: Hook, observations: Sequence[Observation]) -> str:
    answered = [seen for seen in observations if hook in seen.answered]
    if masked := [seen for seen in answered if seen.losses and len(seen.called) > 1]:
        return f"it was called with {names(masked[0].called - {hook})}, whose damage would hide its own"
    if answered:
        return "it changed no pod, and some webhooks damage only those that they change; give one with --pod"
    if not kinds_for(hook):
        return "it sees only updates, which would take a stored object; `podconform run` tests those"
    if namespace := namespace_named_by(hook):
        return f"a match condition names a namespace; try --namespace {namespace}"
    gaps = [seen.gaps[hook] for seen in observations if hook in seen.gaps]
    return gaps[-1] if gaps else "no namespace has the labels that it selects, or no pod met its selectors"
