"""The ways in which a pod gets to a webhook. Each gives a control too."""

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property, partial

from podconform.common.errors import Inconclusive
from podconform.common.objects import Json, dig
from podconform.deploy.examples import schedulable, unschedulable
from podconform.engine.fields import ClusterFields, Fields
from podconform.engine.result import AdmissionResult
from podconform.engine.sweep import FieldSweep, Send
from podconform.kube.api import CONTROL_MANAGER, Api, ApiError
from podconform.kube.calls import Calls, count_calls
from podconform.pods.defaults import with_defaults
from podconform.pods.diff import diff_pods
from podconform.pods.generation.samples import field_samples, invented_samples
from podconform.pods.schema import builtin_schema
from podconform.review.client import CallFailed
from podconform.review.protocol import Admitted, Answer, Denied, Unanswered, read_answer, review_of


class Sender(ABC):
    """`control` and `admit` raise ApiError for a pod that is refused. A pod states its own namespace."""

    def __init__(self, webhook: str, owns: Sequence[str]) -> None:
        self.webhook, self.owns = webhook, tuple(owns)

    @property
    @abstractmethod
    def fields(self) -> Fields:
        """What a sweep sends."""

    @abstractmethod
    def control(self, pod: Json) -> Json:
        """The pod with no webhook in the path."""

    @abstractmethod
    def admit(self, pod: Json) -> Json:
        """The pod as the webhook leaves it."""

    def send(self, pod: Json) -> AdmissionResult:
        return self.result(pod, self.control(pod), self.admit(pod))

    def sweep(self, base: Json, finish: Send = lambda pod: pod) -> FieldSweep:
        return FieldSweep(self.fields, base, self.control, self.admit, finish, self.result)

    def result(self, sent: Json, control: Json, stored: Json) -> AdmissionResult:
        return AdmissionResult(self.webhook, control, stored, Calls(), self.owns, sent)


class DirectSender(Sender):
    """Straight to the webhook. Nothing prunes or validates the pod, so it can carry invented fields."""

    def __init__(self, webhook: str, owns: Sequence[str], post: Callable[[bytes], bytes], version: str = "v1") -> None:
        super().__init__(webhook, owns)
        self._post, self._version = post, version

    @property
    def fields(self) -> Fields:
        return _builtin_fields()

    def control(self, pod: Json) -> Json:
        return with_defaults(pod)

    def admit(self, pod: Json) -> Json:
        return admitted_pod(self.review(self.control(pod), pod["metadata"]["namespace"]))

    def review(self, pod: Json, namespace: str, version: str = "") -> Answer:
        """The answer for the pod exactly as it is given."""
        uid, version = str(uuid.uuid4()), version or self._version
        try:
            return read_answer(
                self._post(json.dumps(review_of(pod, namespace, uid, version)).encode()), pod, uid, version
            )
        except CallFailed as error:
            return Unanswered(str(error))


class ApiSender(Sender):
    """Through an API server."""

    def __init__(self, webhook: str, owns: Sequence[str], api: Api) -> None:
        super().__init__(webhook, owns)
        self.api = api

    @cached_property
    def fields(self) -> Fields:
        return ClusterFields(self.api)

    def admit(self, pod: Json) -> Json:
        return self.api.create(pod, dry_run=True)


class BypassSender(ApiSender):
    """For webhooks that have the suite's match condition, so that a control is the very same pod."""

    def __init__(self, webhooks: Collection[str], owns: Sequence[str], api: Api) -> None:
        super().__init__(", ".join(webhooks), owns, api)
        self._webhooks = webhooks
        self.guard: Callable[[Callable[[], Json]], Json] | None = None  # sends a control until it is sure to be one

    def control(self, pod: Json) -> Json:
        send = partial(self.api.create, pod, dry_run=True, manager=CONTROL_MANAGER)
        return self.guard(send) if self.guard else send()

    def count(self) -> Calls:
        return count_calls(self.api, self._webhooks)


def admitted_pod(answer: Answer) -> Json:
    """Raises ApiError for any other answer, as an API server does under `failurePolicy: Fail`."""
    if isinstance(answer, Admitted):
        return answer.pod
    raise ApiError(400, f"it denied the request: {answer.reason}" if isinstance(answer, Denied) else answer.reason)


@cache
def _builtin_fields() -> Fields:
    schema = builtin_schema()
    return Fields(schema, field_samples(schema) + invented_samples(schema))


class RealPodSender(BypassSender):
    """Generated pods ask for the host's files and more, so they are stored only in a cluster that is ours."""

    def __init__(self, webhooks: Collection[str], owns: Sequence[str], api: Api, *, is_ours: bool) -> None:
        super().__init__(webhooks, owns, api)
        self._is_ours = is_ours

    def admit(self, pod: Json) -> Json:
        if not self._is_ours:
            raise Inconclusive(f"{self.webhook} skips dry runs, and this check sends real pods only to its own cluster")
        return _create_and_delete(self, pod)


def skips_dry_runs(sender: BypassSender, pod: Json) -> bool:
    """Whether the webhook changes this pod only when it is real. A webhook that came up meanwhile changes both."""
    try:
        control = sender.control(pod)
        if diff_pods(control, sender.admit(pod)) or not diff_pods(control, _create_and_delete(sender, pod)):
            return False
        return not diff_pods(control, sender.admit(pod))
    except ApiError:
        return False


def _create_and_delete(sender: BypassSender, pod: Json) -> Json:
    held = unschedulable(pod, sender.owns)
    stored = sender.api.create(held)
    try:
        if dig(stored, "metadata", "finalizers"):
            path, query = sender.api.path_of(stored), {"fieldManager": CONTROL_MANAGER}
            change = {"metadata": {"finalizers": None}}
            sender.api.request("PATCH", path, change, query=query, content_type="application/merge-patch+json")
        sender.api.delete(stored, grace_seconds=0)
    except ApiError as error:  # which must not read as a refusal of the pod
        raise Inconclusive(f"cannot delete a pod that stood for a dry run: {error}") from None
    return stored if held == pod else schedulable(stored)
