"""What a pod's containers run in: its volumes and tokens, and the sandbox that needs no namespaces."""

import json
import os
import re
import shutil
import site
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from podconform.cluster.embedded.layout import LOOPBACK, Layout, Ports, dial_loopback, kubeconfig_for
from podconform.cluster.embedded.node.container import Launch
from podconform.cluster.embedded.node.informer import Informer
from podconform.cluster.embedded.node.network import Network
from podconform.cluster.embedded.node.projection import Missing, Projection, expand, write_atomically
from podconform.cluster.embedded.programs import Programs, files_of, is_scheduler, resolve, resolve_hook
from podconform.common.objects import Json, name_of
from podconform.kube.api import Api, ApiError
from podconform.pods.workloads import containers_of as containers_of

_ADDRESSES = r"""
    (?<![\w.-]) (?P<service>[a-z0-9-]+) \. (?P<namespace>[a-z0-9-]+) \.svc (?:\.cluster\.local\.?)? : (?P<at>\d+)\b
  | (?<![\w.\]:-]) (?<!\w["']) (?P<host> | 0\.0\.0\.0 | \[::1?\] | 127\.0\.0\.1 | localhost ) : (?P<port>\d+)\b
  | (?<![\w./-]) (?<![\w\]]:) (?P<number>\d+) (?![\w-]|\.\d)
"""

_DEFAULT_PORT = 10259
_SLEEP = r"(?:\S*sh (?:-\w+ )+(?:exec )?)?(?:[\w/]*/)?sleep ([\d.]+[smh]?)\s*(?:;?|(?:&&|;|\n)\s*(\S.*))"

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_INHERITED = ("LANG", "LD_LIBRARY_PATH", "PATH", "PYTHONHOME", "PYTHONPATH")  # only what finds and loads a program


@dataclass(frozen=True)
class TextMap:
    ports: Mapping[int, int]  # containerPort to loopback port
    paths: Mapping[str, str]  # mountPath to local path
    forward: Callable[[str, str, int], int]  # a Service's namespace, name and port to a loopback port

    def __call__(self, text: str) -> str:
        """One pass, so that nothing is mapped twice."""
        longest_first = sorted(self.paths, key=len, reverse=True)
        paths = "|".join(map(re.escape, longest_first)) or "(?!)"
        return re.sub(rf"(?<![\w./-]) (?P<path>{paths}) (?![\w.-]) | {_ADDRESSES}", self._map, text, flags=re.X | re.A)

    def _map(self, match: re.Match[str]) -> str:
        if match["path"]:
            return self.paths[match["path"]]
        if match["service"]:
            return f"{LOOPBACK}:{self.forward(match['namespace'], match['service'], int(match['at']))}"
        local = {str(port): str(mapped) for port, mapped in self.ports.items()}.get(match["port"] or match["number"])
        if local is None:
            return match[0]
        if match["number"]:
            return local
        return f"{'localhost' if match['host'] == 'localhost' else LOOPBACK}:{local}"


def adapt(arguments: list[str], kubeconfig: Path, ports: dict[int, int], folder: Path) -> list[str]:
    """The last of a repeated flag counts, so defaults go first and overrides last."""
    adapted = [f"--secure-port={ports.get(_DEFAULT_PORT, 0)}", *arguments, f"--bind-address={LOOPBACK}"]
    adapted += [f"--{flag}={kubeconfig}" for flag in ("authentication-kubeconfig", "authorization-kubeconfig")]
    given = _flag_value(arguments, "--config")
    if given is None:
        return [*adapted, f"--kubeconfig={kubeconfig}"]
    try:
        config = yaml.safe_load(Path(given).read_bytes())
        config["clientConnection"] = (config.get("clientConnection") or {}) | {"kubeconfig": str(kubeconfig)}
    except (OSError, yaml.YAMLError, AttributeError, TypeError):
        return adapted  # kube-scheduler says in its own words what is wrong with the file
    (folder / "scheduler.json").write_text(json.dumps(config))
    return [*adapted, f"--config={folder / 'scheduler.json'}"]


def only_its_sleep(hook: list[str]) -> list[str]:
    """A hook's opening sleep. Any other part ends it as a missing program would: it is not ours to run on the host."""
    found = re.fullmatch(_SLEEP, " ".join(hook).strip(), re.DOTALL)
    return ["/bin/sh", "-c", f"sleep {found[1] if found else 0}; exit {0 if found and not found[2] else 127}"]


def _flag_value(arguments: list[str], flag: str) -> str | None:
    words = [word for argument in arguments for word in argument.split("=", 1)]
    return words[words.index(flag) + 1] if flag in words[:-1] else None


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
            arguments = adapt(arguments, kubeconfig, self.ports, home)
        env |= {name: text_map(value) for name, value in variables.items()}
        launch = Launch([*program, *arguments], env, home)
        if not (hook := resolve_hook(container, self._programs)):
            return launch
        declared, words = hook
        command = [*declared, *map(text_map, words[1:])] if declared else only_its_sleep(words)
        return replace(launch, pre_stop=lambda _: command)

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
        return TextMap(self.ports, files_of(container, self._programs) | paths, self._host.network.forwarder)
