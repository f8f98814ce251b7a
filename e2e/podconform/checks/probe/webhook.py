"""One webhook under a probe: every review goes through here, and is judged for protocol and damage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from podconform.checks.probe.findings import ProbeCheck, ProbeFindings
from podconform.checks.probe.registration import EVERY_POD, Registration
from podconform.common.objects import Json
from podconform.engine.senders import DirectSender
from podconform.pods.changes import Change
from podconform.pods.diff import diff_pods
from podconform.pods.ownership import unowned
from podconform.review.protocol import Admitted, Answer, Denied, Unanswered, Violation


@dataclass(frozen=True)
class Base:
    """A pod that the generated fields are merged into."""

    name: str
    pod: Json

    @property
    def namespace(self) -> str:
        return str(self.pod["metadata"]["namespace"])


@dataclass(frozen=True)
class Result:
    answer: Answer
    changes: list[Change]  # empty unless it admitted and mutated the pod
    sent: bool = True  # False if its configuration keeps the pod from it

    @property
    def refusal(self) -> str:
        return self.answer.reason if isinstance(self.answer, Denied | Unanswered) else ""

    @property
    def left_alone(self) -> bool:
        return isinstance(self.answer, Admitted) and not self.changes


class ProbedWebhook:
    def __init__(
        self,
        post: Callable[[bytes], bytes],
        owns: Sequence[str],
        findings: ProbeFindings,
        registration: Registration = EVERY_POD,
    ) -> None:
        self._registration = registration
        self.sender = DirectSender("it", owns, post)
        self._findings = findings
        self._damaged: set[object] = set()

    def ask(self, pod: Json, namespace: str, name: str, *, judged: bool = True) -> Result:
        """Records only a breach of the protocol, and only if `judged`."""
        if not (version := self._registration.review_version(pod, namespace)):
            return Result(Admitted(pod), [], sent=False)
        self._findings.reviews += 1
        answer = self.sender.review(pod, namespace, version)
        if isinstance(answer, Violation) and judged:
            self._findings.fail(ProbeCheck.PROTOCOL, name, answer.reason)
        changes = diff_pods(pod, answer.pod) if isinstance(answer, Admitted) and answer.pod is not pod else []
        self._findings.mutated += bool(changes)
        return Result(answer, changes)

    def submit(self, pod: Json, namespace: str, name: str, *, generated: bool = False) -> Result:
        """Gives the pod the API server's defaults, and records damage and coverage too."""
        pod = self.sender.control(pod)
        result = self.ask(pod, namespace, name)
        if isinstance(result.answer, Admitted) and result.sent:
            self._findings.coverage.add(pod)
        if result.changes:
            self._findings.mutated_coverage.add(pod)
        for change in unowned(result.changes, self.sender.owns):
            # Generated pods repeat a field in many list items; one example of each loss is enough.
            field = change.kind, change.field_path
            if not (generated and field in self._damaged):
                self._findings.damage.append(change)
            self._damaged.add(field)
        return result
