"""Every field of the schema, and invented ones, merged into one pod and sent to a webhook."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from podconform.core.generation.bisection import bisect, shortest_paths
from podconform.core.generation.pods import batches, build_pod
from podconform.core.generation.samples import INVENTED_FIELD, Sample, field_samples, invented_samples
from podconform.core.pods.schema import builtin_schema
from podconform.core.review import Admitted
from podconform.probe.findings import ProbeFindings
from podconform.probe.webhook import Base, ProbedWebhook, Result

MAX_REVIEWS = 300  # so that a webhook that refuses most things still gets a quick verdict
_INVENTED_REVIEWS = 6  # a strict decoder refuses every invented field, and naming each would tell nothing more


@cache
def _batches() -> list[list[Sample]]:
    return batches(field_samples(builtin_schema()) + invented_samples(builtin_schema()))


class FieldTrial:
    def __init__(self, webhook: ProbedWebhook, base: Base, findings: ProbeFindings) -> None:
        self.name = f"{base.name} with generated fields"
        self._webhook = webhook
        self._base = base
        self._findings = findings
        self._results: dict[tuple[Sample, ...], Result] = {}

    def run(self, *, mutates: bool) -> Result:
        """`mutates` says that the webhook mutates the base pod. Returns the result for the fullest pod."""
        results = [self._send(batch) for batch in _batches()]
        refused: dict[str, list[Sample]] = defaultdict(list)
        suppresses_mutation: list[Sample] = []
        for batch, result in zip(_batches(), results, strict=True):
            # Halving names the fields at fault, and gets all the others onto pods that are admitted and mutated.
            for group in self._narrow(batch, mutates) if result.refusal or (mutates and result.left_alone) else []:
                reason = self._send(group).refusal
                (refused[reason] if reason else suppresses_mutation).extend(group)
        self._findings.refusals += [(self._with(samples), reason) for reason, samples in refused.items()]
        if suppresses_mutation:
            # Past the limit, these are no longer the few fields at fault, but many that no mutated pod has carried.
            remarks = self._findings.doubts if len(self._results) >= MAX_REVIEWS else self._findings.notes
            remarks.append(f"It did not mutate {self._with(suppresses_mutation, 'any of ')}.")
        return results[0]

    def find_trigger(self) -> list[Base]:
        """The base pod with the fewest generated fields that make the webhook mutate it, if any do."""
        samples = next((batch for batch in _batches() if self._send(batch).changes), None)
        if samples is None:
            return []
        while len(samples) > 1:
            halves = samples[: len(samples) // 2], samples[len(samples) // 2 :]
            if not (half := next((half for half in halves if self._send(half).changes), None)):
                break
            samples = half
        return [Base(self._with(samples), build_pod(builtin_schema(), samples, self._base.pod))]

    def _narrow(self, batch: list[Sample], mutates: bool) -> list[list[Sample]]:
        def fails(samples: Sequence[Sample]) -> bool:
            result = self._send(samples)
            return bool(result.refusal) or (mutates and result.left_alone)

        attempts = MAX_REVIEWS - len(self._results)
        if batch[0].path[-1] == INVENTED_FIELD and self._send(batch).refusal:
            attempts = min(attempts, _INVENTED_REVIEWS)
        groups = bisect(batch, fails, attempts)
        # A refusal must not get lost because a half of the pod was merely left alone.
        lost = self._send(batch).refusal and not any(self._send(group).refusal for group in groups)
        return [batch] if lost else groups

    def _send(self, samples: Sequence[Sample]) -> Result:
        key = tuple(samples)
        if key not in self._results:
            pod = build_pod(builtin_schema(), samples, self._base.pod)
            self._results[key] = self._webhook.submit(pod, self._base.namespace, self.name, generated=True)
            if isinstance(self._results[key].answer, Admitted):
                self._findings.invented |= {sample.path for sample in samples if sample.path[-1] == INVENTED_FIELD}
        return self._results[key]

    def _with(self, samples: list[Sample], prefix: str = "") -> str:
        real = [sample for sample in samples if sample.path[-1] != INVENTED_FIELD]
        among = (sample for batch in _batches() for sample in batch if sample.path[-1] != INVENTED_FIELD)
        paths = shortest_paths(real, among)
        invented = [str(sample) for sample in samples if sample.path[-1] == INVENTED_FIELD]
        paths += [f"{len(invented)} invented fields, such as {invented[0]}"] if len(invented) > 1 else invented
        return f"{self._base.name} with {prefix * (len(paths) > 1)}{', '.join(paths)}"
