"""Sends requests that the webhook's rules match, and judges them by the API server's answers and its metrics."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

from podconform import (
    CONTROL_MANAGER,
    Admission,
    ApiError,
    Environment,
    Fate,
    Findings,
    Inconclusive,
    Json,
    Sandbox,
    TimedOut,
    Timeout,
    Trials,
    Unsupported,
    conclude,
    eventually,
    expect,
    merge_values,
    precondition,
    with_overlay,
)
from podconform.common.text import abridged, reasons_under
from podconform.deploy.bypass import Bypass
from podconform.deploy.subject import Subject
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import BypassSender
from podconform.engine.trial import judge, trial
from podconform.kube.api import FIELD_MANAGER
from podconform.kube.calls import Calls
from podconform.pods.advice import explain_damage
from podconform.pods.changes import Change
from podconform.pods.workloads import WORKLOADS, in_a_pod
from podconform.review.hooks import intercepts
from podconform.target.waivers import unwaived

T = TypeVar("T")
Send = Callable[[], list[Change]]  # the request itself: returns the damage, or raises ApiError
Case = Callable[[], Send]  # makes the objects and the control; raises ApiError if the cluster refuses those


class _RequestSender(BypassSender):
    """Making a case's objects may itself call the webhook, so the bypass is shown once, with the sandbox."""

    operation = "CREATE"

    def past_the_webhook(self, send_controls: Callable[[], T]) -> tuple[T, Calls]:
        return send_controls(), self.count()

    def count(self) -> Calls:
        return self.bypass.count(self.operation)


class OtherRequests:
    """The requests of one check. Nothing is made in the cluster until a rule matches."""

    def __init__(self, environment: Environment, subject: Subject, findings: Findings) -> None:
        self.environment, self.subject, self.findings = environment, subject, findings
        self.api, self.target = environment.api, environment.target
        pods = self.target.mutated_pods or self.target.untouched_pods or self.target.unseen_pods
        self.trigger = pods[0]
        self.no_trigger = [*self.target.untouched_pods, {} if self.target.mutated_pods else self.trigger][0]
        self.swept: list[AdmissionResult] = []  # templates, for the ledger
        self.owns = tuple(map(in_a_pod, self.target.owns))
        self.trials = Trials[list[Change]]()
        self._unseen: list[str] = []  # admitted, with no call to the webhook
        self.sender = _RequestSender(Bypass(subject, for_all=True), self.owns, self.target.denies)
        self.webhooks = subject.entries()

    @cached_property
    def sandbox(self) -> Sandbox:
        """Given once the webhook answers, and is shown not to see controls."""
        sandbox = self.environment.new_sandbox()
        marker = merge_values(self._plain(self.trigger), {"metadata": {"namespace": sandbox.namespace}})
        if self.subject.for_new_pods():
            Admission(self.environment, self.subject, sandbox).control(marker)
        elif workload := next((kind for kind in WORKLOADS if self.matches("CREATE", kind.plural, kind.group)), None):
            self._await(workload.object_for(marker))
        return sandbox

    def matches(self, operation: str, resource: str, group: str = "") -> bool:
        return any(intercepts(webhook, operation, group, resource, namespaced=True) for webhook in self.webhooks)

    def served(self, api_version: str) -> set[str]:
        """The cluster's resources and subresources, such as `pods/resize`."""
        root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        return {entry["name"] for entry in self.api.request("GET", root).json()["resources"]}

    def pod(self, trigger: Json) -> Json:
        """A plain pod with a name of its own, and no node."""
        return merge_values(self._plain(trigger), {"metadata": {"namespace": self.sandbox.namespace}})

    def patch(self, obj: Json, change: object, subresource: str = "", *, control: bool = False, **how: str) -> Json:
        """A control is a dry run. `how` may set `style`, `dryRun` and `fieldManager`."""
        style = how.pop("style", "strategic-merge")
        query = {"fieldManager": CONTROL_MANAGER, "dryRun": "All"} if control else {"fieldManager": FIELD_MANAGER}
        path = f"{self.api.path_of(obj)}/{subresource}".rstrip("/")
        media = f"application/{style}-patch+json"
        return self.api.request("PATCH", path, change, query=query | how, content_type=media).json()

    def send(self, operation: str, cases: Mapping[str, Case]) -> None:
        if not cases:
            return
        _ = self.sandbox
        self.sender.operation = operation
        trials = trial(self.sender, cases.items())
        self.trials += trials
        if swept := self.swept:
            changed, self.swept = sum(bool(result.changes) for result in swept), []
            self.environment.ledger.add_pods(trials.calls, [result.control for result in swept], changed)
        if not trials.calls.made:
            self._unseen += [words for words, _ in trials.admitted]

    def conclude(self, subject: str) -> None:
        """Fails if a request was refused or damaged. `subject` names what the check sends."""
        webhook, trials = self.sender.webhook, self.trials
        trials.sort(key=lambda each: each.name)  # as sweeps end in any order
        damaged = {words: damage for words, damage in trials.admitted if damage}
        damage = [change for changes in damaged.values() for change in changes]
        if failure := unwaived(damage, f"For {abridged(list(damaged))}:\n{explain_damage(webhook, damage)}"):
            refusals = judge(trials, self.findings, webhook, "requests")
            raise AssertionError(f"{refusals}\n{failure}".strip())
        if not trials:
            raise Unsupported(f"the webhook's rules match no {subject}")
        if len(left_out := trials.reasons(Fate.LEFT_OUT)) == len(trials):
            raise Inconclusive(reasons_under(f"no {subject} could be prepared:", left_out))
        conclude(trials, self.findings, webhook, "requests")
        if admitted := len(trials.admitted) - len(self._unseen):
            self.findings.note(f"Requests admitted: {admitted}.")
            if self._unseen:
                self.findings.note(f"It was not called for {abridged(self._unseen)}.")
        elif not self.findings.doubts:
            raise Unsupported(f"the webhook's selectors or conditions keep every {subject} from it, or it denies each")

    def _plain(self, trigger: Json) -> Json:
        pod = with_overlay(self.environment.examples.pod("plain"), trigger)
        pod["spec"].pop("nodeName", None)
        return pod

    def _await(self, workload: Json) -> None:
        def answers() -> None:
            before = bypass.count()
            create()
            expect(not (bypass.count() - before).failed_open, "it did not")

        bypass, create = self.sender.bypass, partial(self.api.create, workload, dry_run=True)
        with precondition():
            control = partial(bypass.shown, partial(create, manager=CONTROL_MANAGER))
            eventually("a control to be admitted", control, timeout=Timeout.ADMISSION, retry_on=(ApiError,))
        if not self.subject.was_awaited:
            with suppress(TimedOut):  # the check then fails with its own proof
                eventually("the webhook to answer", answers, timeout=Timeout.ADMISSION, retry_on=(ApiError,))
