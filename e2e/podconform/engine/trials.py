"""Sends variants of the pods that trigger the webhook, and sorts them by what became of each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from podconform.common.errors import Unsupported
from podconform.common.objects import Json, merge_values
from podconform.common.text import reasons_under
from podconform.common.waiting import expect
from podconform.deploy.examples import with_overlay
from podconform.engine.admission import Admission
from podconform.engine.result import AdmissionResult, Findings
from podconform.engine.senders import RealPodSender
from podconform.engine.sweep import Send, is_about_the_pod, is_on_purpose
from podconform.kube.api import ApiError

_CONCURRENCY = 4


@dataclass
class Outcomes:
    """Pods go by the words that follow "a pod" in a message. All but the admitted ones have a reason."""

    admitted: list[tuple[str, AdmissionResult]] = field(default_factory=list)
    invalid: dict[str, str] = field(default_factory=dict)  # even with no webhook in the path
    denied: dict[str, str] = field(default_factory=dict)  # on purpose
    refused: dict[str, str] = field(default_factory=dict)  # only with the webhook in the path, or its call failed

    def found(self, rule: Callable[[Json, Json], Iterable[object]]) -> dict[str, str]:
        """What a rule finds between each control and its admitted pod."""
        found = ((name, ", ".join(map(str, rule(result.control, result.stored)))) for name, result in self.admitted)
        return {name: text for name, text in found if text}


class Trials:
    """Fails unless the webhook changes each of the target's triggers, as nothing else shows that it is at work."""

    def __init__(self, admission: Admission, findings: Findings) -> None:
        self.admission, self.sender, self._findings = admission, admission.sender, findings
        self.webhook = admission.webhook
        self.bases = [self._mutated(trigger) for trigger in admission.environment.target.mutated_pods]

    def send_each(self, pods_from: Callable[[AdmissionResult], Mapping[str, Json]]) -> Outcomes:
        return self._send_all(named for base in self.bases for named in pods_from(base).items())

    def expect_admitted(self, outcomes: Outcomes) -> None:
        self._conclude(outcomes)
        expect(not outcomes.refused, listed(f"With {self.webhook} in the path, valid pods fail:", outcomes.refused))

    def warn_unless_admitted(self, outcomes: Outcomes, where: str = "") -> None:
        self._conclude(outcomes)
        self.warn(f"With {self.webhook} in the path, valid pods fail{where}:", outcomes.refused)

    def warn(self, heading: str, reasons: Mapping[str, str]) -> None:
        if reasons:
            self._findings.warn(listed(heading, reasons))

    def _mutated(self, trigger: Json) -> AdmissionResult:
        metadata = {"namespace": self.admission.sandbox.namespace}
        plain = self.admission.environment.examples.pod("plain")
        pod = merge_values(with_overlay(plain, trigger), {"metadata": metadata})
        # A change proves the call, and that the control bypassed it, with no reading of the metrics.
        result = self.sender.result(pod, self.sender.control(pod), self.admission.store(pod, dry_run=True))
        return result if result.changes else self.admission.expect_mutated(self.admission.submit(pod, dry_run=True))

    def _send_all(self, named_pods: Iterable[tuple[str, Json]]) -> Outcomes:
        pods, outcomes = list(named_pods), Outcomes()
        # Real pods would clash over their name.
        with ThreadPoolExecutor(1 if isinstance(self.sender, RealPodSender) else _CONCURRENCY) as pool:
            answers = list(pool.map(self._send, (pod for _, pod in pods)))
        for (name, pod), (control, stored) in zip(pods, answers, strict=True):
            if isinstance(control, str):
                outcomes.invalid[name] = control
            elif isinstance(stored, str):
                (outcomes.denied if is_on_purpose(stored) else outcomes.refused)[name] = stored
            else:
                outcomes.admitted.append((name, self.sender.result(pod, control, stored)))
        return outcomes

    def _send(self, pod: Json) -> tuple[Json | str, Json | str]:
        control = _pod_or_refusal(self.sender.control, pod)
        return control, "" if isinstance(control, str) else _pod_or_refusal(self.sender.admit, pod)

    def _conclude(self, outcomes: Outcomes) -> None:
        unchanged = [(name, result.sent) for name, result in outcomes.admitted if not result.changes]
        for name in self._failing_open(unchanged):
            outcomes.refused[name] = "the call failed, and `failurePolicy: Ignore` let the pod in unmutated"
        if outcomes.invalid:
            self._findings.attach("pods that were left out", listed("The cluster refuses:", outcomes.invalid))
        if not outcomes.admitted and not outcomes.refused:
            if outcomes.denied:
                raise Unsupported(listed(f"{self.webhook} denies every such pod on purpose:", outcomes.denied))
            if outcomes.invalid:
                raise Unsupported(listed("no such pod is valid with the target's triggers:", outcomes.invalid))
        self.warn("Not tested, as they are denied on purpose:", outcomes.denied)
        if admitted := len(outcomes.admitted):
            changed = admitted - len(unchanged)
            self._findings.note(f"Pods admitted: {admitted}, of which {self.webhook} changed {changed}.")
        elif not outcomes.refused:
            self._findings.note(f"No pod was sent, as {self.webhook} adds no such thing to the target's triggers.")

    def _failing_open(self, pods: list[tuple[str, Json]]) -> Iterator[str]:
        """A pod that crashes the webhook looks like one that it chose to leave. Only the metrics tell them apart."""
        if not pods:
            return
        before = self.admission.count()
        for _, pod in pods:
            _pod_or_refusal(self.sender.admit, pod)
        if not (self.admission.count() - before).failed_open:
            return
        if len(pods) == 1:
            yield pods[0][0]
        else:
            yield from self._failing_open(pods[: len(pods) // 2])
            yield from self._failing_open(pods[len(pods) // 2 :])


def _pod_or_refusal(send: Send, pod: Json) -> Json | str:
    try:
        return send(pod)
    except ApiError as error:
        if not is_about_the_pod(error):
            raise
        return str(error)


def listed(heading: str, reasons: Mapping[str, str]) -> str:
    return reasons_under(heading, {f"a pod {name}": reason for name, reason in reasons.items()})
