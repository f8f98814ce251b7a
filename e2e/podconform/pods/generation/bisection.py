"""Finds the fields that cause a pod to be refused or left alone, by halving."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from podconform.pods.generation.samples import Sample
from podconform.pods.schema import FieldPath


def bisect(samples: Sequence[Sample], fails: Callable[[Sequence[Sample]], bool], attempts: int) -> list[list[Sample]]:
    """Halves samples that are known to fail, and returns the smallest groups that still do.

    A group has several samples when they fail only together, or when the attempts ran out.
    """
    culprits: list[list[Sample]] = []
    failing = deque([list(samples)])
    while failing:
        group = failing.popleft()
        halves = []
        if len(group) > 1 and attempts >= 2:
            attempts -= 2
            halves = [half for half in (group[: len(group) // 2], group[len(group) // 2 :]) if fails(half)]
        if halves:
            failing.extend(halves)
        else:
            culprits.append(group)
    return culprits


def shortest_paths(chosen: Iterable[Sample], among: Iterable[Sample]) -> list[str]:
    """Dotted paths, with a parent standing for its fields when all its samples are chosen."""
    picked = set(chosen)
    spared: Counter[FieldPath] = Counter(
        sample.path[:length] for sample in among if sample not in picked for length in range(1, len(sample.path) + 1)
    )

    def shortest(path: FieldPath) -> FieldPath:
        return next((path[:length] for length in range(1, len(path)) if not spared[path[:length]]), path)

    return sorted({".".join(shortest(sample.path)) for sample in picked})


Batch = Sequence[Sample]


@dataclass
class Bisected:
    kept: list[Batch] = field(default_factory=list)
    removed: dict[str, list[Batch]] = field(default_factory=lambda: defaultdict(list))  # by the objection to them


def drop_rejected(
    batches: Iterable[Batch], objection: Callable[[Batch], str], attempts: int | Callable[[Batch], int]
) -> Bisected:
    """`objection` is empty for a good batch. When a batch's attempts run out, good samples go with the bad."""
    bisected = Bisected()
    for batch in batches:
        left = attempts(batch) if callable(attempts) else attempts
        while batch and objection(batch):
            groups = bisect(batch, lambda samples: bool(objection(samples)), left)
            for group in groups:
                bisected.removed[objection(group)].append(group)
            culprits = {sample for group in groups for sample in group}
            # Samples that clash only with each other hide behind the others, so the rest is tried again.
            batch, left = [sample for sample in batch if sample not in culprits], left // 2
        if batch:
            bisected.kept.append(batch)
    return bisected
