"""What a pod's containers run in: its volumes and tokens, and the sandbox that needs no namespaces."""

import json
import os
import shutil
import site
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from podconform.cluster.api import Api, ApiError
from podconform.cluster.embedded.layout import Layout, kubeconfig_for
from podconform.cluster.embedded.node import scheduler
from podconform.cluster.embedded.node.container import Launch
from podconform.cluster.embedded.node.informer import Informer
from podconform.cluster.embedded.node.mapping import TextMap
from podconform.cluster.embedded.node.network import Network
from podconform.cluster.embedded.node.projection import Missing, Projection, expand
from podconform.cluster.embedded.node.volumes import write_atomically
from podconform.cluster.embedded.ports import LOOPBACK, Ports, dial_loopback
from podconform.cluster.embedded.programs import Programs, is_scheduler, resolve
from podconform.core.objects import Json, name_of
from podconform.core.workloads import containers_of as containers_of

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_INHERITED = ("LANG", "LD_LIBRARY_PATH", "PATH", "PYTHONHOME", "PYTHONPATH")  # only what finds and loads a program


@dataclass(frozen=True)
class Host:
    """What all pods of the node share."""

    api: Api
    server: str
    layout: Layout
    network: Network
    sources: dict[str, Informer]  # Secret and ConfigMap
    bwrap: str | None = None  # None where pods cannot have namespaces


class BaseSandbox(ABC):
    ports: dict[int, int] | None = None  # containerPort to loopback port, where the two differ

    def __init__(self, host: Host, pod: Json, programs: Programs, address: str) -> None:
        self.pod = pod
        self.address = address
        self._host, self._programs = host, programs
        self._namespace = pod["metadata"]["namespace"]
        self._folder = host.layout.pod(pod["metadata"]["uid"])
        self._volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
        self._written: dict[Path, dict[str, bytes]] = {}
        self._tokens: dict[str, tuple[str, float]] = {}
        self._lock = threading.RLock()
        self._folder.mkdir(parents=True)

    @abstractmethod
    def launch(self, container: Json) -> Launch:
        """Raises Missing until all that the container mounts and reads exists."""

    @abstractmethod
    def probe_dial(self, port: int, timeout: float) -> socket.socket:
        """A connection for a probe, to a port that has been through `ports`."""

    def close(self) -> None:
        self._host.network.remove_pod(self.pod, self.address)
        shutil.rmtree(self._folder, ignore_errors=True)

    def project(self, container: Json, *, starting: bool = False) -> None:
        """Bring a container's volumes up to date. As with the kubelet, a subPath mount changes only at a start."""
        with self._lock:
            for mount in container.get("volumeMounts", []):
                volume, folder = self._volumes[mount["name"]], self._volume_folder(container, mount)
                if "emptyDir" in volume:
                    if starting and not (folder / mount.get("subPath", "")).exists():
                        (folder / mount.get("subPath", "")).mkdir(parents=True)
                elif starting or not mount.get("subPath"):
                    files = self._projection().files(volume, self._rewriter(container))
                    if files != self._written.get(folder):
                        write_atomically(folder, files)
                        self._written[folder] = files

    def _rewriter(self, container: Json) -> Callable[[str], str]:
        return str

    def _base_environment(self, home: Path) -> dict[str, str]:
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        env |= {"HOME": str(home), "HOSTNAME": name_of(self.pod)}
        return env | {"PYTHONUNBUFFERED": "1", "PYTHONUSERBASE": site.getuserbase()}

    def _write_kubeconfig(self, file: Path, server: str, account: str) -> None:
        user = {"tokenFile": f"{account}/token"}
        file.write_text(json.dumps(kubeconfig_for(server, Path(account, "ca.crt"), user, self._namespace)))

    def _volume_folder(self, container: Json, mount: Json) -> Path:
        """An emptyDir is shared. Any other volume is written per mount, as its text is mapped per container."""
        if "emptyDir" in self._volumes[mount["name"]]:
            return self._folder / "empty-dirs" / str(mount["name"])
        return self._host.layout.mount(self.pod["metadata"]["uid"], container, mount)

    def _projection(self, address: str = LOOPBACK) -> Projection:
        def find(kind: str, name: str) -> Json | None:
            return self._host.sources[kind].find(self._namespace, name)

        return Projection(self.pod, find, self._token, address)

    def _token(self, source: Json) -> str:
        audience, lifetime = source.get("audience", ""), source["expirationSeconds"]
        token, renew_at = self._tokens.get(audience, ("", 0.0))
        if time.time() >= renew_at:
            api, account = self._host.api, self.pod["spec"]["serviceAccountName"]
            owner = {"apiVersion": "v1", "kind": "Pod", "name": name_of(self.pod), "uid": self.pod["metadata"]["uid"]}
            spec = {"audiences": [audience] if audience else [], "expirationSeconds": lifetime, "boundObjectRef": owner}
            try:
                reply = api.request(
                    "POST", api.path("ServiceAccount", account, self._namespace) + "/token", {"spec": spec}
                )
            except ApiError as error:
                raise Missing(f"there is no token for the ServiceAccount {account}: {error}") from None
            token = reply.json()["status"]["token"]
            self._tokens[audience] = token, time.time() + 0.8 * lifetime
        return token


class PodSandbox(BaseSandbox):
    """The pod shares the host's network and files, so its ports and paths are rewritten to free ones."""

    ports: dict[int, int]

    def __init__(self, host: Host, pod: Json, programs: Programs, address: str) -> None:
        super().__init__(host, pod, programs, address)
        self._reserved = Ports()
        declared = {port["containerPort"] for container in containers_of(pod) for port in container.get("ports", [])}
        self.ports = {port: self._reserved.reserve() for port in declared}
        host.layout.pod_ports(pod["metadata"]["uid"]).write_text(json.dumps(self.ports))
        host.network.add_pod(pod, address, self._dial_declared)

    def close(self) -> None:
        super().close()
        self._reserved.release()

    def launch(self, container: Json) -> Launch:
        self.project(container, starting=True)
        home = self._folder / "containers" / container["name"]
        home.mkdir(parents=True, exist_ok=True)
        text_map = self._rewriter(container)
        variables = self._projection().environment(container)
        program, arguments = resolve(container, self._programs)
        arguments = [text_map(expand(argument, variables)) for argument in arguments]

        env = self._base_environment(home) | {"TMPDIR": str(home)}
        kubeconfig = home / "kubeconfig"
        if account := text_map.paths.get(SERVICE_ACCOUNT):
            self._write_kubeconfig(kubeconfig, self._host.server, account)
            env["KUBECONFIG"] = str(kubeconfig)
        if is_scheduler(container):
            arguments = scheduler.adapt(arguments, kubeconfig, self.ports, home)
        return Launch([*program, *arguments], env | {name: text_map(value) for name, value in variables.items()}, home)

    def probe_dial(self, port: int, timeout: float) -> socket.socket:
        return dial_loopback(port, timeout)

    def _dial_declared(self, port: int) -> socket.socket:
        if port not in self.ports:
            raise ConnectionRefusedError(f"the pod {name_of(self.pod)} declares no port {port}")
        return dial_loopback(self.ports[port])

    def _rewriter(self, container: Json) -> TextMap:
        paths = {
            mount["mountPath"].rstrip("/") or "/": str(self._volume_folder(container, mount) / mount.get("subPath", ""))
            for mount in container.get("volumeMounts", [])
        }
        return TextMap(self.ports, paths, self._host.network.forwarder)
