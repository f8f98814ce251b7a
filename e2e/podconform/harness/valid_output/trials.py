"""Sends variants of the pods that trigger the webhook, and sorts them by what became of each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from podconform.cluster.api import ApiError
from podconform.cluster.waiting import expect
from podconform.core.errors import Unsupported
from podconform.core.objects import Json, merge_values
from podconform.core.text import one_line
from podconform.core.valid_output.variants import Variants, vary
from podconform.harness.admission import Admission
from podconform.harness.examples import with_overlay
from podconform.harness.field_sweep import is_about_the_pod, is_on_purpose
from podconform.harness.findings import Findings
from podconform.harness.result import AdmissionResult

_MAX_LINES = 12
_MAX_REASON = 700  # the API server quotes a long value before it says what is wrong with it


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

    def send(self, variants: Variants) -> Outcomes:
        return self.send_each(lambda base: {name: vary(base.sent, variant) for name, variant in variants.items()})

    def send_each(self, pods_from: Callable[[AdmissionResult], Mapping[str, Json]]) -> Outcomes:
        outcomes = Outcomes()
        for base in self.bases:
            for name, pod in pods_from(base).items():
                self._send(name, pod, outcomes)
        return outcomes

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

    def _send(self, name: str, pod: Json, outcomes: Outcomes) -> None:
        control = None
        try:
            control = self.sender.control(pod)
            outcomes.admitted.append((name, self.sender.result(pod, control, self.sender.admit(pod))))
        except ApiError as error:
            if not is_about_the_pod(error):
                raise
            if control is None:
                outcomes.invalid[name] = str(error)
            else:
                (outcomes.denied if is_on_purpose(str(error)) else outcomes.refused)[name] = str(error)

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
            self._findings.note(
                f"Pods admitted: {admitted}, of which {self.webhook} changed {admitted - len(unchanged)}."
            )

    def _failing_open(self, pods: list[tuple[str, Json]]) -> Iterator[str]:
        """A pod that crashes the webhook looks like one that it chose to leave. Only the metrics tell them apart."""
        if not pods:
            return
        before = self.admission.count()
        for _, pod in pods:
            self.admission.store(pod, dry_run=True)
        if not (self.admission.count() - before).failed_open:
            return
        if len(pods) == 1:
            yield pods[0][0]
        else:
            yield from self._failing_open(pods[: len(pods) // 2])
            yield from self._failing_open(pods[len(pods) // 2 :])


def listed(heading: str, reasons: Mapping[str, str]) -> str:
    lines = [f"  a pod {one_line(name)}: {one_line(reason, _MAX_REASON)}" for name, reason in reasons.items()]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"  and {len(lines) - _MAX_LINES} more"]
    return "\n".join([heading, *lines])
