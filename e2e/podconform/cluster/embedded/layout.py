"""The files, names and ports by which the provider, the control plane and the node stand-in find each other."""

import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from podconform.common.objects import Json

LOOPBACK = "127.0.0.1"

NODE_NAME = "podconform-embedded"
# Ranges that are reserved for documentation and tests. They mean something only inside a pod's own network.
NODE_ADDRESS = "192.0.2.1"
POD_RANGE = "198.18.0.0/16"
SERVICE_RANGE = "198.19.0.0/16"
API_SERVICE_ADDRESS = "198.19.0.1"  # the Service `kubernetes` always has the first of the range
API_SERVICE_PORT = 443
# Sockets are named relative to the folder, in which every process runs: a socket's path may have only 107 bytes.
EGRESS_SOCKET = "egress.sock"


class Ports:
    """Each port stays bound, without listening, until `release`.

    Linux then gives it to nobody else, while a server that sets SO_REUSEADDR (Go's and Python's do) can listen on it.
    """

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def reserve(self) -> int:
        holder = socket.socket()
        self._held.append(holder)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        port = int(holder.getsockname()[1])
        if sys.platform != "linux":
            holder.close()  # macOS would refuse the port to our own server too
        return port

    def release(self) -> None:
        while self._held:
            self._held.pop().close()


def connected(client: socket.socket, address: tuple[str, int], timeout: float | None) -> socket.socket:
    """Connects a socket that someone else made, and closes it if that fails."""
    try:
        client.settimeout(timeout)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.connect(address)
    except OSError:
        client.close()
        raise
    return client


def dial_loopback(port: int, timeout: float | None = None) -> socket.socket:
    return connected(socket.socket(), (LOOPBACK, port), timeout)


@dataclass(frozen=True)
class Layout:
    folder: Path

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "admin.kubeconfig"

    @property
    def programs(self) -> Path:
        return self.folder / "programs.json"

    @property
    def bytecode(self) -> Path:
        return self.folder / "bytecode"

    def pod(self, uid: str) -> Path:
        return self.folder / "pods" / uid

    def pod_ports(self, uid: str) -> Path:
        return self.pod(uid) / "ports.json"

    def mount(self, uid: str, container: Json, mount: Json) -> Path:
        return self.pod(uid) / "mounts" / f"{container['name']}-{container['volumeMounts'].index(mount)}"

    def log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"

    def container_log(self, uid: str, container: str) -> Path:
        return self.log(f"{uid}-{container}")


def service_names(namespace: str, name: str) -> list[str]:
    """The DNS names that lead to a Service from any namespace."""
    return [f"{name}.{namespace}{suffix}" for suffix in (".svc.cluster.local", ".svc", "")]


def kubeconfig_for(server: str, authority: Path, user: Json, namespace: str = "default") -> Json:
    name = "embedded"
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority": str(authority)}}],
        "users": [{"name": name, "user": user}],
    }
