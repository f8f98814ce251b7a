"""The ways in which a pod gets to a webhook. Each gives a control too."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import TypeVar

from podconform.common.errors import Inconclusive
from podconform.common.objects import Json
from podconform.deploy.bypass import Bypass
from podconform.deploy.cleanup import discard
from podconform.deploy.examples import schedulable, unschedulable
from podconform.engine.fields import ClusterFields, Fields
from podconform.engine.result import AdmissionResult
from podconform.kube.api import CONTROL_MANAGER, Api, ApiError, Denial, FailedCall
from podconform.kube.calls import Calls
from podconform.pods.defaults import with_defaults, with_token
from podconform.pods.diff import diff_pods
from podconform.pods.generation.samples import field_samples, invented_samples
from podconform.pods.schema import builtin_schema
from podconform.review.client import Post, ask
from podconform.review.protocol import Admitted, Answer, Denied, Unanswered

T = TypeVar("T")
Send = Callable[[Json], Json]  # raises ApiError
Case = Callable[[], Callable[[], T]]  # sends a control, and returns the request itself. Both raise ApiError


class Sender(ABC):
    """`control` and `admit` raise ApiError for a pod that is refused. A pod states its own namespace."""

    at_once = 1

    def __init__(self, webhook: str, owns: Sequence[str], denies: Sequence[str] = ()) -> None:
        """`owns` and `denies` are what the user says that the webhook changes and refuses on purpose."""
        self.webhook, self.owns, self.denies = webhook, tuple(owns), tuple(denies)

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

    def case(self, pod: Json) -> Case[AdmissionResult]:
        def send_control() -> Callable[[], AdmissionResult]:
            control = self.control(pod)
            return lambda: self.result(pod, control, self.admit(pod))

        return send_control

    def send(self, pod: Json) -> AdmissionResult:
        return self.case(pod)()()

    def result(self, sent: Json, control: Json, stored: Json) -> AdmissionResult:
        return AdmissionResult(self.webhook, control, stored, Calls(), self.owns, sent)

    def past_the_webhook(self, send_controls: Callable[[], T]) -> tuple[T, Calls]:
        """What they give, and the count of calls right after them."""
        return send_controls(), self.count()

    def count(self) -> Calls:
        """Empty for a sender that sees each failed call itself."""
        return Calls()


class Detour(Sender):
    """Another sender's fields and claims, with other ways to send."""

    def __init__(self, like: Sender, control: Send, admit: Send, fields: Fields | None = None) -> None:
        super().__init__(like.webhook, like.owns, like.denies)
        self._fields, self._control, self._admit = fields or like.fields, control, admit

    @property
    def fields(self) -> Fields:
        return self._fields

    def control(self, pod: Json) -> Json:
        return self._control(pod)

    def admit(self, pod: Json) -> Json:
        return self._admit(pod)


class DirectSender(Sender):
    """Straight to the webhook. Nothing prunes or validates the pod, so it can carry invented fields."""

    def __init__(
        self, webhook: str, owns: Sequence[str], post: Post, version: str = "v1", denies: Sequence[str] = ()
    ) -> None:
        super().__init__(webhook, owns, denies)
        self.post, self._version = post, version

    @property
    def fields(self) -> Fields:
        return builtin_fields()

    def control(self, pod: Json) -> Json:
        return with_token(with_defaults(pod))

    def admit(self, pod: Json) -> Json:
        return admitted_pod(
            self.webhook, ask(self.post, self.control(pod), pod["metadata"]["namespace"], self._version)
        )


class ApiSender(Sender):
    """Dry runs, through an API server."""

    def __init__(self, webhook: str, owns: Sequence[str], api: Api, denies: Sequence[str] = ()) -> None:
        super().__init__(webhook, owns, denies)
        self.api = api

    @cached_property
    def fields(self) -> Fields:
        return ClusterFields(self.api)

    def admit(self, pod: Json) -> Json:
        return self.api.create(pod, dry_run=True)


class BypassSender(ApiSender):
    """For webhooks that have the suite's match condition, so that a control is the very same pod."""

    at_once = 4

    def __init__(self, bypass: Bypass, owns: Sequence[str], denies: Sequence[str] = ()) -> None:
        super().__init__(", ".join(bypass.names), owns, bypass.subject.api, denies)
        self.bypass = bypass

    def control(self, pod: Json) -> Json:
        send = partial(self.api.create, pod, dry_run=True, manager=CONTROL_MANAGER)
        return self.bypass.shown(send) if self.bypass.is_rewritten else send()

    def admit(self, pod: Json) -> Json:
        self.bypass.last_count = None
        return super().admit(pod)

    def past_the_webhook(self, send_controls: Callable[[], T]) -> tuple[T, Calls]:
        if self.bypass.is_rewritten:  # then each control is shown by itself
            return super().past_the_webhook(send_controls)
        return self.bypass.shown(send_controls), self.bypass.last_count or self.count()

    def count(self) -> Calls:
        return self.bypass.count()

    def skips_dry_runs(self, pod: Json) -> bool:
        """Whether the webhook changes this pod only when it is real. One that came up meanwhile changes both."""
        try:
            control, _ = self.past_the_webhook(partial(self.control, pod))
            if diff_pods(control, self.admit(pod)) or not diff_pods(control, self._create_and_delete(pod)):
                return False
            return not diff_pods(control, self.admit(pod))
        except ApiError:
            return False

    def _create_and_delete(self, pod: Json) -> Json:
        held, self.bypass.last_count = unschedulable(pod, self.owns), None
        stored = self.api.create(held)
        try:
            discard(self.api, stored)
        except ApiError as error:  # which must not read as a refusal of the pod
            raise Inconclusive(f"cannot delete a pod that stood for a dry run: {error}") from None
        return stored if held == pod else schedulable(stored)


class RealPodSender(BypassSender):
    """For a webhook that skips dry runs: real pods that never run, and are deleted at once."""

    at_once = 1  # they would clash over their name

    def __init__(self, like: BypassSender, *, is_ours: bool) -> None:
        """Generated pods ask for the host's files and more, so they are stored only in a cluster that is ours."""
        super().__init__(like.bypass, like.owns, like.denies)
        self._is_ours = is_ours

    def admit(self, pod: Json) -> Json:
        if not self._is_ours:
            raise Inconclusive(f"{self.webhook} skips dry runs, and this check sends real pods only to its own cluster")
        return self._create_and_delete(pod)


def admitted_pod(webhook: str, answer: Answer) -> Json:
    """Raises for any other answer, as an API server does under `failurePolicy: Fail`."""
    if isinstance(answer, Admitted):
        return answer.pod
    if isinstance(answer, Denied):
        raise Denial(answer.code, f"it denied the request: {answer.reason}", webhook, answer.reason)
    raise FailedCall(f"the call failed: {answer.reason}" if isinstance(answer, Unanswered) else answer.reason, webhook)


@cache
def builtin_fields() -> Fields:
    schema = builtin_schema()
    return Fields(schema, field_samples(schema) + invented_samples(schema))
