"""Posts reviews straight to one pod behind a webhook's Service."""

import http.client
from contextlib import ExitStack

from podconform.cluster.base import Cluster
from podconform.cluster.webhook_client import MAX_ANSWER_BYTES, CallFailed
from podconform.harness.tls.certificates import Backend


class BackendClient:
    """It keeps its connection, which may be a port-forward that is slow to open."""

    def __init__(self, cluster: Cluster, backend: Backend, path: str) -> None:
        self._cluster, self._backend, self._path = cluster, backend, path
        self._stack = ExitStack()
        self._connection = http.client.HTTPConnection(backend.hostname)  # the name is only for the Host header
        self._connection.auto_open = 0

    def post(self, body: bytes) -> bytes:
        """The body of a successful answer. Raises CallFailed."""
        reused = self._connection.sock is not None
        try:
            if not reused:
                self.close()
                self._connection.sock = self._stack.enter_context(self._backend.secured(self._cluster))
            self._connection.request("POST", self._path, body, {"Content-Type": "application/json"})
            with self._connection.getresponse() as response:
                answer = response.read(MAX_ANSWER_BYTES)
        except (OSError, http.client.HTTPException) as error:
            self.close()
            if reused:  # a server may close an idle connection at any time
                return self.post(body)
            raise CallFailed(str(error) or type(error).__name__) from None
        if not 200 <= response.status <= 206:
            raise CallFailed(f"HTTP {response.status}: {answer[:200].decode(errors='replace')}")
        return answer

    def close(self) -> None:
        self._connection.close()
        self._stack.close()
