"""Sends requests that the webhook's rules match, and judges them by the API server's answers and its metrics."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property

from podconform.common.errors import Inconclusive, Unsupported, precondition
from podconform.common.objects import Json, merge_values
from podconform.common.text import abridged, reasons_under
from podconform.common.waiting import TimedOut, eventually, expect
from podconform.deploy.environment import Environment
from podconform.deploy.examples import with_overlay
from podconform.deploy.release import Release
from podconform.deploy.sandbox import Sandbox
from podconform.engine.admission import Admission
from podconform.engine.result import Findings
from podconform.engine.senders import BypassSender
from podconform.engine.sweep import is_about_the_pod, is_on_purpose
from podconform.kube.api import CONTROL_MANAGER, FIELD_MANAGER, ApiError
from podconform.kube.calls import Calls, count_calls
from podconform.pods.advice import explain_damage
from podconform.pods.changes import Change
from podconform.pods.workloads import WORKLOADS, in_a_pod
from podconform.review.hooks import intercepts

Send = Callable[[], list[Change]]  # the request itself: returns the damage, or raises ApiError
Case = Callable[[], Send]  # makes the objects and the control; raises ApiError if the cluster refuses those

_AT_ONCE = 4
_FAILED_OPEN = "the call failed, and only `failurePolicy: Ignore` let it through"
_BAD = r"(empty|missing|unsupported|unknown|invalid)"  # a policy says these too, of a label or an image
_PART = (
    r"(object|pod|spec|request|review|body|content|raw|input|kind|type|operation|(sub)?resource(?!s|.limit|.request))"
)
# What a webhook says of a request that it was not written for.
_SURPRISE = re.compile(
    r"\b(null|nil|none|undefined|eof|json|expect\w*|unexpected|unhandled|invalid character)\b"
    rf"|\b{_BAD} (\w+ ?)?{_PART}\b|{_PART}\b\W+(\S+ )?(is )?{_BAD}\W*$"
    r"|no (object|pod|content)|not (a pod|supported|implemented)|only (supports?|handles?|create)|failed to|unable to"
    r"|could ?n.t|could not",
    re.IGNORECASE,
)


class OtherRequests:
    """The requests of one check. Nothing is made in the cluster until a rule matches."""

    def __init__(self, environment: Environment, release: Release, findings: Findings) -> None:
        self.environment, self.release, self.findings = environment, release, findings
        self.api, self.target = environment.api, environment.target
        self.owns = tuple(map(in_a_pod, self.target.owns))
        self.refused: dict[str, str] = {}  # by the words for the request
        self.denied: dict[str, str] = {}  # on purpose
        self._damage: dict[str, list[Change]] = {}
        self._left_out: dict[str, str] = {}
        self._unseen: list[str] = []
        self._admitted = 0
        names = release.add_bypass_condition(name_all=True)
        self.webhooks = release.all_webhooks()
        self.sender = BypassSender(names, self.owns, self.api)
        self._names = names

    @cached_property
    def sandbox(self) -> Sandbox:
        """Given once the webhook answers, and is shown not to see controls."""
        sandbox = self.environment.new_sandbox()
        marker = merge_values(self._plain(self.target.mutated_pods[0]), {"metadata": {"namespace": sandbox.namespace}})
        if self.release.webhooks():
            Admission(self.environment, self.release, sandbox).control(marker)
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
        calls, admitted = self._send(operation, cases)
        if calls.failed_open:  # only the metrics show it, so each is sent again alone
            for words, case in cases.items():
                if self._send(operation, {words: case})[0].failed_open:
                    self.refused.setdefault(words, _FAILED_OPEN)
                    if len(self.refused) > 2:
                        break
        if calls.made:
            self._admitted += admitted
        else:
            self._unseen += [words for words in cases if words not in self._left_out]

    def conclude(self, subject: str) -> None:
        """Fails if a request was refused or damaged. `subject` names what the check sends."""
        webhook = self.sender.webhook
        if self._left_out:
            self.findings.attach("requests that were left out", _listed("The cluster refuses:", self._left_out))
        failures = []
        if self.refused:
            failures.append(_listed(f"With {webhook} in the path, valid requests fail:", self.refused))
        if self._damage:
            damage = [change for changes in self._damage.values() for change in changes]
            failures += [f"For {abridged(list(self._damage))}:", explain_damage(webhook, damage)]
        if self.denied:
            self.findings.warn(_listed("Not tested, as they are denied on purpose:", self.denied))
        expect(not failures, "\n".join(failures))
        if self._admitted:
            self.findings.note(f"Requests admitted: {self._admitted}.")
            if self._unseen:
                self.findings.note(f"It was not called for {abridged(self._unseen)}.")
        elif self.denied:
            raise Unsupported(_listed(f"{webhook} denies each on purpose:", self.denied))
        elif self._unseen:
            raise Unsupported(f"the webhook's selectors or conditions keep every {subject} from it")
        elif self._left_out:
            raise Inconclusive(_listed(f"no {subject} could be prepared:", self._left_out))
        else:
            raise Unsupported(f"the webhook's rules match no {subject}")

    def _send(self, operation: str, cases: Mapping[str, Case]) -> tuple[Calls, int]:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            prepared = dict(zip(cases, pool.map(self._prepare, cases, cases.values()), strict=True))
            ready = {words: send for words, send in prepared.items() if send}
            before = count_calls(self.api, self._names, operation)
            admitted = sum(pool.map(self._is_admitted, ready, ready.values()))
        return count_calls(self.api, self._names, operation) - before, admitted

    def _prepare(self, words: str, case: Case) -> Send | None:
        try:
            return case()
        except ApiError as error:
            if not is_about_the_pod(error):
                raise
            self._left_out[words] = str(error)
            return None

    def _is_admitted(self, words: str, send: Send) -> bool:
        try:
            damage = send()
        except ApiError as error:
            if not is_about_the_pod(error) and "failed calling webhook" not in str(error):
                raise
            (self.denied if is_policy(str(error)) else self.refused)[words] = str(error)
            return False
        if damage:
            self._damage[words] = damage
        return True

    def _plain(self, trigger: Json) -> Json:
        pod = with_overlay(self.environment.examples.pod("plain"), trigger)
        pod["spec"].pop("nodeName", None)
        return pod

    def _await(self, workload: Json) -> None:
        def calls_for(manager: str) -> Calls:
            before = self.sender.count()
            self.api.create(workload, dry_run=True, manager=manager)
            return self.sender.count() - before

        with precondition():
            eventually(
                "a control to bypass the webhook",
                lambda: expect(not calls_for(CONTROL_MANAGER).made, "it was called"),
                timeout=10,
                retry_on=(ApiError,),
            )
        with suppress(TimedOut):  # the check then fails with its own proof
            eventually(
                "the webhook to answer",
                lambda: expect(not calls_for(FIELD_MANAGER).failed_open, "it did not"),
                timeout=10,
                retry_on=(ApiError,),
            )


def is_policy(refusal: str) -> bool:
    return is_on_purpose(refusal) and not _SURPRISE.search(refusal.partition("the request: ")[2])


def _listed(heading: str, reasons: Mapping[str, str]) -> str:
    """Sorted, as requests end in any order."""
    return reasons_under(heading, dict(sorted(reasons.items())))
