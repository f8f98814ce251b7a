"""The field sweep on one of a probe's pods."""

from podconform.core.generation.bisection import Batch
from podconform.core.objects import Json
from podconform.core.review import Admitted
from podconform.harness.field_sweep import FieldSweep
from podconform.harness.senders import admitted_pod
from podconform.probe.findings import ProbeCheck, ProbeFindings
from podconform.probe.webhook import Base, ProbedWebhook, Result


class ProbeSweep:
    def __init__(self, webhook: ProbedWebhook, base: Base, findings: ProbeFindings) -> None:
        self.name = f"{base.name} with generated fields"
        self._webhook, self._base, self._findings = webhook, base, findings
        sender, self._fields = webhook.sender, webhook.sender.fields
        self._sweep = FieldSweep(self._fields, base.pod, sender.control, self._admit, result=sender.result)

    def run(self, *, mutates: bool) -> Result:
        """`mutates` says that the webhook mutates the base pod. Returns the result for the fullest pod."""
        sweep, findings = self._sweep.run((lambda result: bool(result.changes)) if mutates else None), self._findings
        left_out = {s for groups in (sweep.refused | sweep.denied).values() for group in groups for s in group}
        findings.invented |= {
            s.path for batch in sweep.valid.kept for s in batch if s.is_invented and s not in left_out
        }
        # With no API server to say that these pods are valid, a refusal cannot be a failure.
        findings.refusals += [
            (self._with(groups), reason.removeprefix("it denied the request: "))
            for reason, groups in sweep.refused.items()
        ]
        findings.warnings[ProbeCheck.FIELDS] += self._fields.describe_denials(sweep.denied)
        if sweep.suppresses_mutation:
            findings.notes.append(f"It did not mutate {self._with(sweep.suppresses_mutation, 'any of ')}.")
        if not sweep.results:
            return Result(Admitted(self._base.pod), [])
        return Result(Admitted(sweep.results[0].stored), sweep.results[0].changes)

    def find_trigger(self) -> list[Base]:
        """The base pod with the fewest generated fields that make the webhook mutate it, if any do."""
        samples, candidates = None, self._fields.batches
        while smaller := next((batch for batch in candidates if self._mutated(batch)), None):
            samples, half = smaller, len(smaller) // 2
            candidates = [smaller[:half], smaller[half:]] if half else []
        return [Base(self._with([samples]), self._mutated(samples))] if samples else []

    def _mutated(self, batch: Batch) -> Json:
        """The pod with these samples, or nothing unless the webhook mutates it."""
        result = self._sweep.result(batch)
        return result.sent if result and result.changes else {}

    def _admit(self, pod: Json) -> Json:
        return admitted_pod(self._webhook.submit(pod, self._base.namespace, self.name, generated=True).answer)

    def _with(self, groups: list[Batch], prefix: str = "") -> str:
        paths = self._fields.paths_of(groups)
        return f"{self._base.name} with {prefix if len(paths) > 1 else ''}{', '.join(paths)}"
