"""The ways to a pod: the API server's egress proxy, and forwarders that stand for Services."""

import errno
import random
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from podconform.cluster.embedded.layout import (
    API_SERVICE_ADDRESS,
    API_SERVICE_PORT,
    EGRESS_SOCKET,
    LOOPBACK,
    dial_loopback,
    service_names,
)
from podconform.cluster.embedded.node.informer import Informer, in_background
from podconform.cluster.embedded.node.namespace import dialled_address
from podconform.common.objects import Json, dig, labels_of, name_of

Address = tuple[str, int]
# A real cluster goes on routing to a pod that is stopping: kube-proxy updates its rules at most once a second.
ENDPOINT_LAG_SECONDS = 1


def ready_endpoints(service: Json, slices: Iterable[Json], port: int) -> list[Address]:
    names = [entry.get("name", "") for entry in service["spec"].get("ports", []) if entry["port"] == port]
    return [
        (endpoint["addresses"][0], target["port"])
        for piece in slices
        if labels_of(piece).get("kubernetes.io/service-name") == name_of(service)
        for target in piece.get("ports") or []
        if target.get("name", "") in names and "port" in target
        for endpoint in piece.get("endpoints") or []
        if dig(endpoint, "conditions", "ready", default=True)
    ]


def served_ports(slices: Iterable[Json], ip: str) -> dict[tuple[str, str], int]:
    """The ports on which this pod serves, by the names of the Service and of its port."""
    return {
        (labels_of(piece).get("kubernetes.io/service-name", ""), target.get("name", "")): target["port"]
        for piece in slices
        for endpoint in piece.get("endpoints") or []
        if ip in endpoint["addresses"] and dig(endpoint, "conditions", "serving", default=True)
        for target in piece.get("ports") or []
        if "port" in target
    }


class Network:
    """Only the API server and the pods that were added are ever dialled, each by its own means."""

    def __init__(self, services: Informer, slices: Informer) -> None:
        self._pods: dict[str, Callable[[int], socket.socket]] = {}  # by podIP, and by uid for `Cluster.connect`
        self._services, self._slices = services, slices
        self._forwarders: dict[tuple[str, str, int], int] = {}
        self._stale: dict[str, tuple[float, str, dict[tuple[str, str], int]]] = {}  # podIP to end, namespace, ports
        self._lock = threading.Lock()

    def serve_egress(self) -> None:
        _accept(socket.create_server(EGRESS_SOCKET, family=socket.AF_UNIX, backlog=1024), self._tunnel)

    def add_pod(self, pod: Json, address: str, dial: Callable[[int], socket.socket]) -> None:
        self._pods[address] = self._pods[pod["metadata"]["uid"]] = dial

    def remove_pod(self, pod: Json, address: str) -> None:
        self._pods.pop(address, None)
        self._pods.pop(pod["metadata"]["uid"], None)

    def serve_services(self, listener: socket.socket, api_port: int) -> None:
        """Takes a pod's connections to cluster IPs, until the listener is shut down."""
        _accept(listener, partial(self._forward_by_address, api_port))

    def hosts(self, namespace: str) -> list[str]:
        """The lines of /etc/hosts that stand for the cluster's DNS in this namespace."""
        lines = []
        for service in self._services.all():
            if (address := service["spec"].get("clusterIP", "None")) != "None":
                names = service_names(service["metadata"]["namespace"], name_of(service))
                names.append(f"{names[0]}.")
                if service["metadata"]["namespace"] == namespace:
                    names.append(name_of(service))
                lines.append(" ".join([address, *names]))
        return lines

    def forwarder(self, namespace: str, name: str, port: int) -> int:
        with self._lock:
            if (namespace, name, port) not in self._forwarders:
                listener = socket.create_server((LOOPBACK, 0))
                self._forwarders[namespace, name, port] = listener.getsockname()[1]
                in_background(_accept, listener, partial(self._forward, namespace, name, port))
            return self._forwarders[namespace, name, port]

    def begin_dropping(self, namespace: str, ip: str) -> float:
        """Call it before a pod is told to stop. Returns the moment from which its Services no longer lead to it."""
        if not (ports := served_ports(self._slices.within(namespace), ip)):
            return 0
        end = time.monotonic() + ENDPOINT_LAG_SECONDS
        self._stale[ip] = end, namespace, ports
        return end

    def route(self, address: Address) -> Address:
        """A stale endpoint gets all its Service's new connections, so that a missing drain shows in every run."""
        for ip, (end, namespace, ports) in self._stale.copy().items():
            if time.monotonic() < end:
                for name, port in served_ports(self._slices.within(namespace), address[0]).items():
                    if port == address[1] and name in ports:
                        return ip, ports[name]
        return address

    def _tunnel(self, client: socket.socket) -> None:
        head = b""
        while not head.endswith(b"\r\n\r\n") and (chunk := client.recv(4096)):
            head += chunk
        asked = re.match(rb"CONNECT ([0-9a-f.-]+):([0-9]{1,5}) ", head)
        try:
            upstream = self._dial(self.route((asked[1].decode(), int(asked[2]))) if asked else ("", 0))
        except OSError as error:  # the API server quotes this line in its own error
            client.sendall(f"HTTP/1.1 502 {error.strerror or error}\r\n\r\n".encode())
            return
        with upstream:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            _splice(client, upstream)

    def _forward_by_address(self, api_port: int, client: socket.socket) -> None:
        address, port = dialled_address(client)
        if (address, port) == (API_SERVICE_ADDRESS, API_SERVICE_PORT):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with dial_loopback(api_port) as upstream:
                _splice(client, upstream)
        elif service := next((s for s in self._services.all() if s["spec"].get("clusterIP") == address), None):
            self._forward(service["metadata"]["namespace"], name_of(service), port, client)

    def _forward(self, namespace: str, name: str, port: int, client: socket.socket) -> None:
        service = self._services.find(namespace, name)
        if service and (endpoints := ready_endpoints(service, self._slices.within(namespace), port)):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._dial(random.choice(endpoints)) as upstream:
                _splice(client, upstream)

    def _dial(self, address: Address) -> socket.socket:
        if not (dial := self._pods.get(address[0])):
            raise ConnectionRefusedError("no running pod of the node stand-in has this address")
        return dial(address[1])


def _accept(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    def serve(client: socket.socket) -> None:
        with client, suppress(OSError):
            handle(client)

    while True:
        try:
            in_background(serve, listener.accept()[0])
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.EBADF):  # its pod is gone
                return
            raise


def _splice(one: socket.socket, other: socket.socket) -> None:
    back = threading.Thread(target=_copy, args=(other, one), daemon=True)
    back.start()
    _copy(one, other)
    back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
