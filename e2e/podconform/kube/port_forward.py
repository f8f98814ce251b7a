"""A connection to a pod, by way of the `kubernetes` package's port-forward."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from kubernetes.stream.ws_client import PortForward
from websocket import WebSocketException

from podconform.common.objects import Json, name_of
from podconform.kube.api import Api, ApiError


class _Forward(PortForward):  # type: ignore[misc]
    def _proxy(self) -> None:
        """When either end hangs up with data unread, the library's thread dies and leaves the other end open."""
        try:
            with suppress(OSError, WebSocketException):
                super()._proxy()
        finally:
            self.websocket.shutdown()
            for port in self.local_ports.values():
                port.python.close()


@contextmanager
def forward(api: Api, pod: Json, port: int) -> Iterator[socket.socket]:
    """The kubelet accepts first and dials after, so a closed port shows as a connection that ends at once."""
    problem = f"cannot reach port {port} of {name_of(pod)}"
    try:
        path = api.path("Pod", name_of(pod), pod["metadata"]["namespace"])
        stream = _Forward(api.websocket(f"{path}/portforward?ports={port}", "v4.channel.k8s.io"), [port])
    except ApiError as error:
        raise ConnectionError(f"{problem}: {error}") from None
    with closing(stream):
        try:
            yield stream.socket(port)
        except OSError:
            if reason := stream.error(port):
                raise ConnectionError(f"{problem}: {reason}") from None
            raise
