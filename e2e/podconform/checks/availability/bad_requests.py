"""Requests that no API server would send, straight to one of the webhook's pods."""

import json
import uuid
from dataclasses import dataclass

from podconform import Admission, Inconclusive, Json, Timeout, eventually, name_of
from podconform.cluster.base import Cluster
from podconform.common.text import one_line
from podconform.deploy.tls.certificates import Backend
from podconform.pods.diff import diff_pods
from podconform.review.client import CallFailed, ask
from podconform.review.hooks import path_of, review_version, selects
from podconform.review.protocol import Admitted, Answer, review_of

# Above any review: an object has at most 3 MiB, and JSON escaping makes it at most six times larger.
_OVERSIZE = 21 * 2**20
_TRIES = 3


@dataclass(frozen=True, repr=False)
class BadRequest:
    title: str
    body: bytes
    path: str | None = None  # None is the webhook's own


def bad_requests(pod: Json, namespace: str, version: str = "v1") -> list[BadRequest]:
    review = review_of(pod, namespace, str(uuid.uuid4()), version)
    whole = json.dumps(review).encode()
    return [
        BadRequest("a review that is cut short", whole[: len(whole) // 2]),
        BadRequest("a review with no request", json.dumps(review | {"request": None}).encode()),
        BadRequest(
            "a review whose pod is text",
            json.dumps(review | {"request": review["request"] | {"object": "pod"}}).encode(),
        ),
        BadRequest("a wrong path", whole, "/podconform/no-such-path"),
        BadRequest("a body of 21 MiB", whole.ljust(_OVERSIZE)),
    ]


class DirectCaller:
    """Each request has a connection of its own."""

    def __init__(self, cluster: Cluster, webhook: Json, backend: Backend) -> None:
        self._cluster, self._backend = cluster, backend
        self._path = path_of(webhook)
        self.pod_name = name_of(backend.pod)
        self.version = review_version(webhook)

    def send(self, request: BadRequest) -> str:
        """What came of it, in words. To hang up on a bad request is as good as to refuse it."""
        try:
            with self._backend.posting(self._cluster, request.path or self._path) as post:
                post(request.body)
        except CallFailed as error:
            return one_line(str(error), 100)
        return "answered"

    def require_an_answer(self, pod: Json, namespace: str) -> None:
        """A server may insist on the API server's client certificate. One that cannot be reached is another matter."""
        eventually(
            "a handshake", lambda: self._backend.served(self._cluster), timeout=Timeout.CALL, retry_on=(OSError,)
        )
        reasons = (self.why_not_admitted(pod, namespace) for _ in range(_TRIES))
        if all(reasons):
            raise Inconclusive("the webhook answers only the API server")

    def why_not_admitted(self, pod: Json, namespace: str) -> str | None:
        answer = self._ask(pod, namespace)
        return None if isinstance(answer, Admitted) else answer.reason

    def mutates(self, pod: Json, namespace: str) -> bool:
        answer = self._ask(pod, namespace)
        return isinstance(answer, Admitted) and bool(diff_pods(pod, answer.pod))

    def _ask(self, pod: Json, namespace: str) -> Answer:
        with self._backend.posting(self._cluster, self._path) as post:
            return ask(post, pod, namespace, self.version)


def webhook_and_its_pod(admission: Admission) -> tuple[Json, Json]:
    """For a direct call: the first trigger as a webhook gets it, and a webhook that selects it."""
    pod = admission.control(admission.plain(admission.environment.target.trigger))
    home = admission.environment.api.get("Namespace", admission.sandbox.namespace)
    return max(admission.release.webhooks(), key=lambda webhook: selects(webhook, home, pod)), pod
