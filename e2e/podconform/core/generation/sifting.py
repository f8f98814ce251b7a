"""Batches of samples, without the few that spoil them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from podconform.core.generation.narrowing import narrow
from podconform.core.generation.samples import Sample

Batch = Sequence[Sample]


@dataclass
class Sifted:
    kept: list[Batch] = field(default_factory=list)
    removed: dict[str, list[Batch]] = field(default_factory=lambda: defaultdict(list))  # by the objection to them


def sift(batches: Iterable[Batch], objection: Callable[[Batch], str], attempts: int) -> Sifted:
    """`objection` is empty for a good batch. When a batch's attempts run out, good samples go with the bad."""
    sifted = Sifted()
    for batch in batches:
        left = attempts
        while batch and objection(batch):
            groups = narrow(batch, lambda samples: bool(objection(samples)), left)
            for group in groups:
                sifted.removed[objection(group)].append(group)
            culprits = {sample for group in groups for sample in group}
            # Samples that clash only with each other hide behind the others, so the rest is tried again.
            batch, left = [sample for sample in batch if sample not in culprits], left // 2
        if batch:
            sifted.kept.append(batch)
    return sifted
