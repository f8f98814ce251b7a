"""Startup, readiness and liveness probes."""

import http.client
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import closing

from podconform.cluster.embedded.ports import LOOPBACK, dial_loopback
from podconform.cluster.embedded.programs import NotRunnable
from podconform.cluster.waiting import scaled
from podconform.core.objects import Json

Dial = Callable[[int, float], socket.socket]  # by port and time-out

_EAGER_SECONDS = 0.1
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the kubelet does not verify either
_UNVERIFIED.check_hostname = False
_UNVERIFIED.verify_mode = ssl.CERT_NONE


class ProbeState:
    """A probe's thresholds and timing. Until its first success it is tried more often, to start pods sooner."""

    def __init__(self, probe: Json, started: float, *, passing: bool = False) -> None:
        self._probe = probe
        self._eager = not passing
        self._contrary = 0
        self.passing = passing
        self.due: float = started + probe.get("initialDelaySeconds", 0)
        self.gives_up = self.due + scaled(probe["periodSeconds"] * probe["failureThreshold"])

    def record(self, success: bool, now: float) -> None:
        self._contrary = 0 if success == self.passing else self._contrary + 1
        if self._contrary >= self._probe["successThreshold" if success else "failureThreshold"]:
            self.passing, self._contrary = success, 0
        self._eager = self._eager and not success and now < self.gives_up
        self.due = now + (_EAGER_SECONDS if self._eager else self._probe["periodSeconds"])


def local_port(probe: Json, container: Json, ports: Mapping[int, int] | None) -> int:
    """`ports` is None for a pod with its own network. On the host's, an undeclared port may be someone else's."""
    action = probe.get("httpGet") or probe.get("tcpSocket")
    if action is None:
        raise NotRunnable(f"the exec or gRPC probe of {container['name']} needs a kubelet")
    named = {port.get("name"): port["containerPort"] for port in container.get("ports", [])}
    number = named.get(action["port"], action["port"])
    if ports is None and isinstance(number, int):
        return number
    if ports is None or number not in ports:
        raise NotRunnable(f"{container['name']} probes the port {action['port']}, which is no declared containerPort")
    return ports[number]


def succeeds(probe: Json, port: int, dial: Dial = dial_loopback) -> bool:
    timeout = scaled(probe["timeoutSeconds"])
    try:
        if "tcpSocket" in probe:
            dial(port, timeout).close()
            return True
        get = probe["httpGet"]
        with closing(http.client.HTTPConnection(LOOPBACK, port)) as connection:
            connection.sock = dial(port, timeout)
            if get.get("scheme") == "HTTPS":
                connection.sock = _UNVERIFIED.wrap_socket(connection.sock)
            headers = {header["name"]: header["value"] for header in get.get("httpHeaders", [])}
            connection.request("GET", "/" + get.get("path", "").removeprefix("/"), headers=headers)
            response = connection.getresponse()
            response.read(10_000)
            return 200 <= response.status < 400
    except (OSError, http.client.HTTPException):
        return False
