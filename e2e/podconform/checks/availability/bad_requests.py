"""Requests that no API server would send, straight to one of the webhook's pods."""

import http.client
import json
import uuid
from dataclasses import dataclass

from podconform.cluster.base import Cluster
from podconform.common.errors import Inconclusive
from podconform.common.objects import Json, dig
from podconform.common.waiting import eventually
from podconform.deploy.tls.certificates import Backend
from podconform.review.hooks import review_version
from podconform.review.protocol import Admitted, read_answer, review_of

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
        self._path = dig(webhook, "clientConfig", "service", "path", default="/")
        self.version = review_version(webhook)

    def send(self, request: BadRequest) -> str:
        """What came of it, in words. To hang up on a bad request is as good as to refuse it."""
        try:
            return f"HTTP {self._post(request.path or self._path, request.body)[0]}"
        except (OSError, http.client.HTTPException):
            return "no answer"

    def require_an_answer(self, pod: Json, namespace: str) -> None:
        """A server may insist on the API server's client certificate. One that cannot be reached is another matter."""
        eventually("a handshake", lambda: self._backend.served(self._cluster), timeout=10, retry_on=(OSError,))
        reasons = (self.why_not_admitted(pod, namespace) for _ in range(_TRIES))
        if all(reasons):
            raise Inconclusive("the webhook answers only the API server")

    def why_not_admitted(self, pod: Json, namespace: str) -> str | None:
        uid = str(uuid.uuid4())
        try:
            status, body = self._post(self._path, json.dumps(review_of(pod, namespace, uid, self.version)).encode())
        except (OSError, http.client.HTTPException) as error:
            return str(error) or type(error).__name__
        answer = read_answer(body, pod, uid, self.version)
        return None if isinstance(answer, Admitted) else f"HTTP {status}: {answer.reason}"

    def _post(self, path: str, body: bytes) -> tuple[int, bytes]:
        with self._backend.secured(self._cluster) as secured:
            connection = http.client.HTTPConnection(self._backend.hostname)
            connection.sock, connection.auto_open = secured, 0  # the name is only for the Host header
            connection.request("POST", path, body, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                return response.status, response.read(_OVERSIZE)
