"""From a pod that went wrong to the fields that made it so."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence

from podconform.core.generation.samples import Sample
from podconform.core.pods.schema import FieldPath


def narrow(samples: Sequence[Sample], fails: Callable[[Sequence[Sample]], bool], attempts: int) -> list[list[Sample]]:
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
