"""Whether a probe's pods get the same answers again, and after others."""

from collections.abc import Sequence

from podconform.core.objects import Json
from podconform.harness.repeatability import Repetition
from podconform.harness.senders import admitted_pod
from podconform.probe.findings import ProbeCheck, ProbeFindings
from podconform.probe.webhook import Base, ProbedWebhook

_MOST_PODS = 3
_ELSEWHERE = "podconform-elsewhere"


class ProbeRepetition:
    def __init__(self, webhook: ProbedWebhook, findings: ProbeFindings, bases: Sequence[Base]) -> None:
        """Make it before any other pod is sent."""
        self._webhook, self._findings = webhook, findings
        self._repetition = Repetition(webhook.sender.control, self._admit)
        self._repetition.begin([base.pod for base in bases[:_MOST_PODS]])

    def run(self, mutated: Sequence[Base]) -> None:
        repetition = self._repetition
        for base in mutated[:_MOST_PODS]:
            repetition.again([base.pod])
            repetition.after_others([base.pod], [], _ELSEWHERE)
            if repetition.failure:
                first, *rest = repetition.failure.split("\n")
                self._findings.fail(ProbeCheck.REPEATABILITY, base.name, first[0].lower() + first[1:], *rest)
                break
        self._findings.warnings[ProbeCheck.REPEATABILITY] += repetition.warnings.values()

    def _admit(self, pod: Json) -> Json:
        """A breach of the protocol counts as a refusal here; the other checks report it."""
        pod = self._webhook.sender.control(pod)
        return admitted_pod(self._webhook.ask(pod, pod["metadata"]["namespace"], "", judged=False).answer)
