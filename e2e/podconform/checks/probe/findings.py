"""What a probe finds in each answer, and the results of its checks."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from podconform.checks.probe.registration import Registration
from podconform.common.objects import Json
from podconform.common.text import one_line
from podconform.engine.fields import Coverage, too_few_fields
from podconform.engine.result import Findings
from podconform.engine.senders import DirectSender, admitted_pod
from podconform.engine.trial import Fate, Trials, judge
from podconform.pods.advice import explain_damage
from podconform.pods.changes import Change, Kind
from podconform.pods.diff import diff_pods
from podconform.pods.ownership import unowned
from podconform.pods.schema import FieldPath
from podconform.reporting.checklist import exit_code_of, result_of
from podconform.reporting.report import CheckResult, Outcome
from podconform.review.client import Post, ask
from podconform.review.protocol import Unanswered

_MAX_ITEMS = 12
NEVER_MUTATED = (
    "Never saw a mutation, and some webhooks damage only the pods that they mutate. "
    "Give a pod that triggers it with --pod."
)


class ProbeCheck(StrEnum):
    PROTOCOL = "protocol"
    FIELDS = "fields"
    ORDER = "order"
    IDEMPOTENCE = "idempotence"
    NAMESPACE = "namespace"
    REPEATABILITY = "repeatability"


REQUIREMENTS = {
    ProbeCheck.PROTOCOL: "Each answer MUST be a valid review, with a patch that applies.",
    ProbeCheck.FIELDS: "A pod MUST keep each field that the webhook does not own, and its own keys and items.",
    ProbeCheck.ORDER: "Existing list items MUST keep their order.",
    ProbeCheck.IDEMPOTENCE: "Its own output, sent again, MUST NOT change.",
    ProbeCheck.NAMESPACE: "The namespace SHOULD be taken from the request.",
    ProbeCheck.REPEATABILITY: "A pod MUST get the same answer again and after others, but for random names and times.",
}


@dataclass
class ProbeFindings:
    coverage: Coverage  # of the pods that it admitted
    mutated_coverage: Coverage
    reviews: int = 0
    mutated: int = 0
    invented: set[FieldPath] = field(default_factory=set)
    damage: list[Change] = field(default_factory=list)
    rejected: Trials[Any] = field(default_factory=Trials)  # every pod that was not admitted
    failures: dict[ProbeCheck, list[str]] = field(default_factory=lambda: defaultdict(list))
    remarks: dict[ProbeCheck, Findings] = field(default_factory=lambda: defaultdict(Findings))
    doubts: list[str] = field(default_factory=list)  # why there can be no pass
    notes: list[str] = field(default_factory=list)

    def fail(self, check: ProbeCheck, pod: str, first: str, *rest: str) -> None:
        """One example of each failure is enough."""
        failure = "\n".join([one_line(first, 1000), *rest])
        if not any(known.endswith(failure) for known in self.failures[check]):
            self.failures[check].append(f"For {one_line(pod)}, {failure}")

    def results(self, webhook: str = "It") -> list[CheckResult]:
        remarks = {check: copy.deepcopy(self.remarks[check]) for check in ProbeCheck}
        failures = {check: self._failure(check, webhook, remarks[check]) for check in ProbeCheck}
        doubts = "\n".join([*(doubt for each in remarks.values() for doubt in each.doubts), *self._doubts()])
        results = []
        for check in ProbeCheck:
            result = result_of(f"probe/{check}", REQUIREMENTS[check], failures[check], doubts)
            result.warnings = list(dict.fromkeys(remarks[check].warnings))
            result.notes = self._notes() + ([doubts] if doubts and failures[check] else [])
            results.append(result)
        return results

    def outcome(self, check: ProbeCheck) -> Outcome:
        return self.results()[list(ProbeCheck).index(check)].outcome

    @property
    def exit_code(self) -> int:
        return exit_code_of(self.results())

    def _notes(self) -> list[str]:
        return [
            f"Sent {self.reviews} reviews; {self.mutated} were answered with a mutation.",
            f"Coverage: {self.coverage}, and {len(self.invented)} invented fields.",
            *([f"On mutated pods: {self.mutated_coverage}."] if self.mutated else []),
            *(one_line(note, 1000) for note in dict.fromkeys(self.notes)),
        ]

    def _doubts(self) -> list[str]:
        doubts = []
        mutated = self.mutated_coverage
        if shortfall := too_few_fields(len(mutated.sent) / len(mutated.all), f"{mutated} were on mutated pods"):
            doubts.append(f"{shortfall.capitalize()}." if mutated.sent else NEVER_MUTATED)
        return doubts + [one_line(doubt, 1000) for doubt in self.doubts]

    def _failure(self, check: ProbeCheck, webhook: str, remarks: Findings) -> str:
        lines = []
        of_kind, of_fate = {Kind.REORDERED: ProbeCheck.ORDER}, {Fate.UNANSWERED: ProbeCheck.PROTOCOL}
        if damage := [change for change in self.damage if of_kind.get(change.kind, ProbeCheck.FIELDS) == check]:
            every_field_sent = not self.coverage.missing and bool(self.invented)
            lines.append(explain_damage(webhook, damage, every_field_sent=every_field_sent, as_flags=True))
        trials = Trials(each for each in self.rejected if of_fate.get(each.fate, ProbeCheck.FIELDS) == check)
        lines += filter(None, [judge(trials, remarks, webhook)])
        return "\n".join([*lines, *self.failures[check][:_MAX_ITEMS]])


class ProbeSender(DirectSender):
    """Every review of a probe goes through here, to be counted and judged for damage."""

    def __init__(
        self,
        post: Post,
        owns: Sequence[str],
        denies: Sequence[str],
        registration: Registration,
        findings: ProbeFindings,
    ) -> None:
        super().__init__("it", owns, post, denies=denies)
        self._registration, self._findings = registration, findings
        self._damaged: set[object] = set()
        self.has_answered = False

    def selects(self, pod: Json) -> bool:
        return bool(self._registration.review_version(pod, pod["metadata"]["namespace"]))

    def ask(self, pod: Json, namespace: str = "") -> Json:
        """The answer for the pod exactly as it is given, or the pod itself if its configuration keeps it away."""
        namespace = namespace or pod["metadata"]["namespace"]
        if not (version := self._registration.review_version(pod, namespace)):
            return pod
        self._findings.reviews += 1
        answer = ask(self.post, pod, namespace, version)
        self.has_answered |= not isinstance(answer, Unanswered)
        stored = admitted_pod(self.webhook, answer)
        self._findings.mutated += stored is not pod
        return stored

    def admit(self, pod: Json, *, generated: bool = False) -> Json:
        """Gives the pod the API server's defaults, and records damage and coverage too."""
        pod = self.control(pod)
        stored = self.ask(pod)
        changes = [] if stored is pod else diff_pods(pod, stored)
        if changes or self.selects(pod):
            self._findings.coverage.add(pod)
        if changes:
            self._findings.mutated_coverage.add(pod)
        for change in unowned(changes, self.owns):
            # Generated pods repeat a field in many list items; one example of each loss is enough.
            if not (generated and (change.kind, change.field_path) in self._damaged):
                self._findings.damage.append(change)
            self._damaged.add((change.kind, change.field_path))
        return stored
