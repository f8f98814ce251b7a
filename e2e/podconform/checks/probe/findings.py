"""What a probe finds in each answer, and the results of its checks."""

import copy
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from podconform.checks.probe.registration import Registration
from podconform.common.errors import CannotTell, NotRunCause
from podconform.common.mutations import Mutations
from podconform.common.mutators import Mutator
from podconform.common.objects import Json
from podconform.common.text import one_line
from podconform.engine.fields import Coverage, too_few_fields
from podconform.engine.result import Findings
from podconform.engine.senders import DirectSender, admitted_pod
from podconform.engine.trial import Fate, Trials, fate_of, judge
from podconform.kube.api import ApiError
from podconform.pods.advice import explain_damage
from podconform.pods.changes import Change, Kind
from podconform.pods.diff import diff_pods
from podconform.pods.ownership import unowned
from podconform.pods.schema import FieldPath, builtin_schema
from podconform.reporting.checklist import exit_code_of, result_of
from podconform.reporting.report import CheckResult, Outcome
from podconform.review.client import Post, ask
from podconform.review.hooks import Hook, review_version
from podconform.review.protocol import Admitted, Answer, Unanswered, Violation

_MAX_ITEMS = 12
_MOST_DAMAGE = 1000  # changes; past that, only those of another field are kept
_HUGE = 50_000  # bytes that an answer adds to a pod; a large sidecar takes a fifth of that
_MOST_HUGE = 12  # answers, from a webhook that has failed
NOT_VALIDATED = "Its output was not validated."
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
    VALIDITY = "validity"


REQUIREMENTS = {
    ProbeCheck.PROTOCOL: "Each answer MUST be a valid review, with a patch that applies.",
    ProbeCheck.FIELDS: "A pod MUST keep each field that the webhook does not own, and its own keys and items.",
    ProbeCheck.ORDER: "Existing list items MUST keep their order.",
    ProbeCheck.IDEMPOTENCE: "Its own output, sent again, MUST NOT change.",
    ProbeCheck.NAMESPACE: "The namespace SHOULD be taken from the request.",
    ProbeCheck.REPEATABILITY: "A pod MUST get the same answer again and after others, but for random names and times.",
    ProbeCheck.VALIDITY: "What it makes of a valid pod MUST be valid, and able to start with its own images.",
}


@dataclass
class ProbeFindings:
    coverage: Coverage  # of the pods that it admitted
    mutated_coverage: Coverage
    mutators: dict[str, Mutator] = field(default_factory=dict)
    mutations: Mutations | None = None
    failed_call: str = ""  # why the first one did
    validated: int | None = None  # answers; None if no API server was asked
    invented: set[FieldPath] = field(default_factory=set)
    damage: list[Change] = field(default_factory=list)
    rejected: Trials[Any] = field(default_factory=Trials)  # every pod that was not admitted
    failures: dict[ProbeCheck, list[str]] = field(default_factory=lambda: defaultdict(list))
    remarks: dict[ProbeCheck, Findings] = field(default_factory=lambda: defaultdict(Findings))
    doubts: list[str] = field(default_factory=list)  # why there can be no pass
    notes: list[str] = field(default_factory=list)

    @property
    def calls(self) -> Mutator:
        return sum(self.mutators.values(), Mutator(""))

    @property
    def has_failed(self) -> bool:
        """Quicker than `exit_code`, and blind to what only `judge` can tell."""
        return bool(self.damage or self.calls.failed or any(self.failures.values()))

    def fail(self, check: ProbeCheck, pod: str, first: str, *rest: str) -> None:
        """One example of each failure is enough."""
        failure = "\n".join([one_line(first, 1000), *rest])
        known = self.failures[check]
        if len(known) < _MAX_ITEMS and not any(each.endswith(failure) for each in known):
            known.append(f"For {one_line(pod)}, {failure}")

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
        if self.validated is None and not failures[ProbeCheck.VALIDITY]:
            validity = results[-1]
            validity.outcome, validity.cause, validity.message = Outcome.NOT_RUN, NotRunCause.DESELECTED, NOT_VALIDATED
        return results

    def outcome(self, check: ProbeCheck) -> Outcome:
        return self.results()[list(ProbeCheck).index(check)].outcome

    @property
    def exit_code(self) -> int:
        return exit_code_of(self.results())

    def _notes(self) -> list[str]:
        return [
            f"Coverage: {self.coverage}, and {len(self.invented)} invented fields.",
            *([f"On mutated pods: {self.mutated_coverage}."] if self.calls.changed else []),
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
        if check == ProbeCheck.PROTOCOL and self.calls.failed and not lines:
            lines.append(f"{self.calls.failed} of its calls failed, such as: {one_line(self.failed_call, 600)}")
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
        self._sent = {hook.name: Coverage(builtin_schema()) for hook in registration.hooks}
        findings.mutators = {name: Mutator(name) for name in (*self._sent, *registration.left_out)}
        self.has_answered, self.dry_run = False, True
        self._huge_answers = 0

    def selects(self, pod: Json) -> bool:
        return bool(self._hook_for(pod, pod["metadata"]["namespace"]))

    def ask(self, pod: Json, namespace: str = "") -> Json:
        """The answer for the pod exactly as it is given, or the pod itself if its configuration keeps it away."""
        namespace = namespace or pod["metadata"]["namespace"]
        if not (hook := self._hook_for(pod, namespace)):
            return pod
        if self._huge_answers >= _MOST_HUGE and self._findings.has_failed:
            raise CannotTell("it has failed already, and its patches make huge pods, which are slow to judge")
        answer = ask(self.post, pod, namespace, review_version(hook.entry), dry_run=self.dry_run)
        self._huge_answers += _is_huge(answer, pod)
        calls = self._findings.mutators[hook.name]
        self.has_answered |= not isinstance(answer, Unanswered)
        try:
            stored = admitted_pod(self.webhook, answer)
        except ApiError as error:
            if fate_of(error, self.denies) != Fate.UNANSWERED:
                calls.denied += 1
            elif "namespace" in pod["metadata"]:  # no API server of today sends any other pod
                calls.failed += 1
                self._findings.failed_call = self._findings.failed_call or str(error)
            raise
        calls.answered += 1
        calls.changed += stored is not pod
        return stored

    def _hook_for(self, pod: Json, namespace: str) -> Hook | None:
        """A real pod goes only to a webhook that says that it has no side effects."""
        hook = self._registration.hook_for(pod, namespace)
        return hook if hook and (self.dry_run or hook.entry.get("sideEffects") == "None") else None

    def admit(self, pod: Json, *, generated: bool = False) -> Json:
        """Gives the pod the API server's defaults, and records damage and coverage too."""
        pod = self.control(pod)
        stored = self.ask(pod)
        changes = [] if stored is pod else diff_pods(pod, stored)
        if hook := self._hook_for(pod, pod["metadata"]["namespace"]):
            paths = self._findings.coverage.add(pod)
            self._sent[hook.name].sent |= paths
            self._findings.mutators[hook.name].fields = len(self._sent[hook.name].sent)
            if changes:
                self._findings.mutated_coverage.sent |= paths
        for change in unowned(changes, self.owns):
            # Generated pods repeat a field in many list items; one example of each loss is enough.
            is_plenty = generated or len(self._findings.damage) > _MOST_DAMAGE
            if not (is_plenty and (change.kind, change.field_path) in self._damaged):
                self._findings.damage.append(change)
            self._damaged.add((change.kind, change.field_path))
        return stored


def _is_huge(answer: Answer, pod: Json) -> bool:
    if isinstance(answer, Admitted):
        return answer.pod is not pod and len(json.dumps(answer.pod)) - len(json.dumps(pod)) > _HUGE
    return isinstance(answer, Violation) and answer.is_huge
