"""The fields that a sweep sends, and how many of them reached the webhook."""

from collections.abc import Iterable, Mapping, Sequence

from podconform.common.objects import Json
from podconform.common.text import one_line
from podconform.engine.result import AdmissionResult
from podconform.kube.api import Api
from podconform.pods.generation.bisection import Batch, shortest_paths
from podconform.pods.generation.pods import batches
from podconform.pods.generation.samples import Sample, field_samples
from podconform.pods.schema import FieldPath, PodSchema, schema_from_openapi

ENOUGH = 0.8  # of the paths that can be sent; closed feature gates cost up to a tenth of them


class Coverage:
    """Counted from the pods themselves, never from what the generator meant to put in them."""

    def __init__(self, schema: PodSchema) -> None:
        self._schema = schema
        self.all = {path for path, _ in schema.walk()}
        self.sent: set[FieldPath] = set()

    def add(self, pod: Json) -> set[FieldPath]:
        """Returns the pod's own paths."""
        self.sent |= (paths := self._schema.paths_in(pod))
        return paths

    @property
    def missing(self) -> list[str]:
        """Dotted paths, without those whose parent is missing too."""
        missing = self.all - self.sent
        return sorted(".".join(path) for path in missing if path[:-1] not in missing)

    def __str__(self) -> str:
        return f"{len(self.sent)} of {len(self.all)} field paths ({100 * len(self.sent) // len(self.all)}%)"


class Fields:
    """A Pod schema, and the samples of it that are sent."""

    def __init__(self, schema: PodSchema, sent: Sequence[Sample], unsent: Sequence[Sample] = ()) -> None:
        self.schema, self._unsent = schema, unsent
        self._known = [sample for sample in (*sent, *unsent) if not sample.is_invented]
        self.batches: list[Batch] = list(batches(sent))
        paths = [sample.path for sample in sent if not sample.is_invented]
        self.creatable = {path[:length] for path in paths for length in range(1, len(path) + 1)}

    def not_creatable(self) -> list[str]:
        return shortest_paths(self._unsent, self._known)

    def paths_of(self, groups: Iterable[Batch]) -> list[str]:
        samples = [sample for group in groups for sample in group]
        invented = [str(sample) for sample in samples if sample.is_invented]
        if len(invented) > 1:
            invented = [f"{len(invented)} invented fields, such as {invented[0]}"]
        return shortest_paths((sample for sample in samples if not sample.is_invented), self._known) + invented

    def describe(self, refused: Mapping[str, list[Batch]]) -> list[str]:
        return [
            f"{one_line(', '.join(self.paths_of(groups)), 600)}: {one_line(why)}" for why, groups in refused.items()
        ]

    def pod_with(self, groups: Iterable[Batch]) -> str:
        return f"a pod with {', '.join(self.paths_of(groups))}"


class ClusterFields(Fields):
    """All that a new pod may have, by the cluster's own schema."""

    def __init__(self, api: Api) -> None:
        schema = schema_from_openapi(api.request("GET", "/openapi/v3/api/v1", accept="application/json").json())
        samples = field_samples(schema)
        super().__init__(schema, [s for s in samples if s.creatable], [s for s in samples if not s.creatable])


class FieldCoverage:
    """The paths that got as far as a webhook, and those that the cluster dropped on the way."""

    def __init__(self, fields: Fields, trials: Iterable[AdmissionResult]) -> None:
        self._fields, self.coverage = fields, Coverage(fields.schema)
        self.dropped: set[FieldPath] = set()
        self.add(trials)

    def add(self, trials: Iterable[AdmissionResult]) -> None:
        for result in trials:
            sent, kept = (self._fields.schema.paths_in(pod) for pod in (result.sent, result.control))
            self.coverage.sent |= sent & kept
            self.dropped |= sent - kept
        self.dropped -= self.coverage.sent

    @property
    def gated_off(self) -> list[str]:
        return sorted(".".join(path) for path in self.dropped if path[:-1] not in self.dropped)

    @property
    def share(self) -> float:
        return len(self.coverage.sent & self._fields.creatable) / len(self._fields.creatable)

    def __str__(self) -> str:
        return f"{self.coverage}, which is {int(100 * self.share)}% of those that a new pod may have"


def too_few_fields(share: float, coverage: object, needed: float = ENOUGH) -> str:
    """Why a sweep that found no damage is inconclusive; empty when it covered enough to pass."""
    return "" if share >= needed else f"too few fields were tested to tell: {coverage}; {needed:.0%} are needed"
