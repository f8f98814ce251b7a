"""Every field of a cluster's own Pod schema, merged into one pod after another and sent as dry runs."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from podconform.cluster.api import Api, ApiError
from podconform.core.generation.bisection import Batch, Bisected, drop_rejected, shortest_paths
from podconform.core.generation.coverage import Coverage
from podconform.core.generation.pods import batches, build_pod
from podconform.core.generation.samples import field_samples
from podconform.core.objects import Json
from podconform.core.pods.changes import Change
from podconform.core.pods.diff import diff_pods
from podconform.core.pods.schema import FieldPath, schema_from_openapi
from podconform.core.text import one_line

Send = Callable[[Json], Json]  # a dry run; raises ApiError
_ATTEMPTS = 160  # for one batch, so that a cluster or webhook that refuses most things still gets a quick verdict
_TIMED_OUT = re.compile(r"deadline exceeded|Timeout|timed out")
_LEFT_ALONE = "left alone"


class ClusterFields:
    """The cluster's Pod schema, and samples of all that a new pod may have."""

    def __init__(self, api: Api) -> None:
        self.schema = schema_from_openapi(api.request("GET", "/openapi/v3/api/v1", accept="application/json").json())
        self._samples = field_samples(self.schema)
        self.batches: list[Batch] = list(batches(sample for sample in self._samples if sample.creatable))
        sent = [sample.path for batch in self.batches for sample in batch]
        self.creatable = {path[:length] for path in sent for length in range(1, len(path) + 1)}

    def not_creatable(self) -> list[str]:
        return shortest_paths((sample for sample in self._samples if not sample.creatable), self._samples)

    def paths_of(self, groups: Iterable[Batch]) -> list[str]:
        return shortest_paths((sample for group in groups for sample in group), self._samples)

    def describe(self, refused: Mapping[str, list[Batch]]) -> list[str]:
        return [
            f"{one_line(', '.join(self.paths_of(groups)), 600)}: {one_line(why)}" for why, groups in refused.items()
        ]


@dataclass(frozen=True)
class Trial:
    sent: Json
    control: Json  # what the cluster makes of it with no webhook in the path
    stored: Json

    @cached_property
    def changes(self) -> list[Change]:
        return diff_pods(self.control, self.stored)


class FieldCoverage:
    """The paths that got as far as a webhook, and those that the cluster dropped on the way."""

    def __init__(self, fields: ClusterFields, trials: Iterable[Trial]) -> None:
        self.coverage = Coverage(fields.schema)
        dropped: set[FieldPath] = set()
        for trial in trials:
            sent, kept = fields.schema.paths_in(trial.sent), fields.schema.paths_in(trial.control)
            self.coverage.sent |= sent & kept
            dropped |= sent - kept
        dropped -= self.coverage.sent
        self.gated_off = sorted(".".join(path) for path in dropped if path[:-1] not in dropped)
        self.share = len(self.coverage.sent & fields.creatable) / len(fields.creatable)

    def __str__(self) -> str:
        return f"{self.coverage}, which is {int(100 * self.share)}% of those that a new pod may have"


class FieldSweep:
    """Finds the pods that carry as many fields on one base pod as the cluster and its webhooks will take."""

    def __init__(
        self, fields: ClusterFields, base: Json, control: Send, admit: Send, finish: Send = lambda pod: pod
    ) -> None:
        self._fields, self._base, self._finish = fields, base, finish
        self._control, self._admit = control, admit
        self._answers: dict[tuple[Send, tuple[object, ...]], Json | str] = {}

    def valid(self, candidates: Iterable[Batch]) -> Bisected:
        """Without what the cluster refuses with no webhook in the path."""
        return drop_rejected(candidates, lambda batch: self._refusal(self._control, batch), _ATTEMPTS)

    def admitted(self, valid: Iterable[Batch]) -> Bisected:
        """Without what is refused only on the way through admission."""

        def refusal(batch: Batch) -> str:
            reason = self._refusal(self._admit, batch)
            return reason if reason and not self._refusal(self._control, batch) else ""

        return drop_rejected(valid, refusal, _ATTEMPTS)

    def trials(self, admitted: list[Batch], is_engaged: Callable[[Trial], bool] | None = None) -> list[Trial]:
        """With `is_engaged`, a field that makes a webhook miss the pod or leave it alone gets a pod of its own."""

        def left_alone(batch: Batch) -> str:
            trial = self._trial(batch)
            return _LEFT_ALONE if trial and is_engaged and not is_engaged(trial) else ""

        bisected = drop_rejected(admitted, left_alone, _ATTEMPTS // 4) if is_engaged else Bisected(admitted)
        return [trial for batch in bisected.kept + bisected.removed[_LEFT_ALONE] if (trial := self._trial(batch))]

    def _trial(self, batch: Batch) -> Trial | None:
        control, stored = self._answer(self._control, batch), self._answer(self._admit, batch)
        return None if isinstance(control, str) or isinstance(stored, str) else Trial(self._pod(batch), control, stored)

    def _refusal(self, send: Send, batch: Batch) -> str:
        answer = self._answer(send, batch)
        return answer if isinstance(answer, str) else ""

    def _answer(self, send: Send, batch: Batch) -> Json | str:
        key = send, tuple(batch)
        if key not in self._answers:
            try:
                self._answers[key] = send(self._pod(batch))
            except ApiError as error:
                if not is_about_the_pod(error):
                    raise
                self._answers[key] = str(error) or f"HTTP {error.status}"
        return self._answers[key]

    def _pod(self, batch: Batch) -> Json:
        return self._finish(build_pod(self._fields.schema, batch, self._base))


def is_about_the_pod(error: ApiError) -> bool:
    """Only then is it worth asking again with fewer fields."""
    if "denied the request" in str(error):  # a webhook chooses its own status
        return True
    return error.status in (400, 403, 404, 422) or (error.status == 500 and not _TIMED_OUT.search(str(error)))
