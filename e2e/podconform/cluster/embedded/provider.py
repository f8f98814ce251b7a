"""The `Cluster` that needs no containers."""

import ipaddress
import json
import os
import shlex
import socket
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from podconform.cluster.base import Capability, Cluster, ClusterOptions
from podconform.cluster.embedded.control_plane import CLIENT_PAIR, PRESENTS_CERTIFICATE, ControlPlane
from podconform.cluster.embedded.layout import EGRESS_SOCKET, NODE_NAME, POD_RANGE
from podconform.cluster.embedded.node.host_files import loaded_by
from podconform.cluster.embedded.node.isolated import root_options
from podconform.cluster.embedded.node.namespace import PodNamespace
from podconform.cluster.embedded.node.nodes import node_named
from podconform.cluster.embedded.programs import LEFT_OUT, SCHEDULER, local_commands, reference_to
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, name_of
from podconform.common.timeouts import Timeout
from podconform.common.versions import Version
from podconform.common.waiting import scaled
from podconform.target.model import Image, ImageReference
from podconform.tools.cache import Damaged, tool, tool_version
from podconform.tools.commands import run

VARIABLE = "PODCONFORM_POD_SANDBOX"
_HOW_PODS_RUN = "Nodes are stand-ins: pods and their preStop hooks run as local processes, with no kubelet or image."
_REWRITING = "Pods share this machine's network and files, so their ports and paths are rewritten"
_HOW_TO_ALLOW = (
    "Namespaces need unprivileged user namespaces: on Ubuntu, run "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; docs/troubleshooting.md has other systems"
)

_STAND_IN = "node-stand-in"


@dataclass(frozen=True)
class Isolation:
    bwrap: Path | None  # None for rewriting
    description: str  # for the report


def choose_isolation(folder: Path, progress: Callable[[str], None]) -> Isolation:
    """`folder` is the control plane's. Raises CannotTell where namespaces were asked for and cannot be had."""
    wanted = os.environ.get(VARIABLE) or "auto"
    if wanted not in ("auto", "namespaces", "rewriting"):
        raise CannotTell(f"{VARIABLE} is {wanted!r}; it must be auto, namespaces or rewriting")
    if wanted == "rewriting":
        return _rewriting(f"{VARIABLE} asks for that. Unset it to give them namespaces", progress)
    try:
        bwrap = tool("bwrap", progress=progress)
        _try_a_pod(bwrap, folder)
    except Damaged:
        raise
    except (CannotTell, OSError) as error:
        why = f"{str(error).rstrip('.')}. {_HOW_TO_ALLOW}" if isinstance(error, OSError) else str(error)
        if wanted == "namespaces":
            raise CannotTell(f"{VARIABLE} asks for namespaces, but: {why}") from None
        return _rewriting(why, progress)
    return Isolation(
        bwrap, f"{_HOW_PODS_RUN} Each has its own network and file system, in namespaces made by bubblewrap."
    )


def pods_get_namespaces() -> bool:
    with tempfile.TemporaryDirectory(prefix="podconform-") as folder:
        return choose_isolation(Path(folder), lambda _: None).bwrap is not None


def _rewriting(why: str, progress: Callable[[str], None]) -> Isolation:
    progress(f"{_REWRITING}: {why}")
    return Isolation(None, f"{_HOW_PODS_RUN} {_REWRITING}: {why}.")


def _try_a_pod(bwrap: Path, folder: Path) -> None:
    program = [sys.executable, "-IS", "-c", ""]
    with closing(PodNamespace(str(bwrap), str(ipaddress.IPv4Network(POD_RANGE)[1]))) as namespace:
        finished = run(namespace.command(root_options([], loaded_by(program), folder), program), check=False)
    if finished.code:
        raise OSError(finished.complaint)


class EmbeddedCluster(Cluster):
    provider = "embedded"
    capabilities = frozenset({Capability.API_RESTART, Capability.DISPOSABLE})

    def __init__(self, version: Version, options: ClusterOptions) -> None:
        super().__init__(version, options)
        self._plane = ControlPlane(version, options.progress)
        self._programs: dict[str, dict[str, list[str]]] = {}
        self._started = self._presents = False

    def start(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        plane = self._plane
        plane.launch()
        self.api, self.kubeconfig = plane.api, plane.layout.kubeconfig
        self.client_pair = plane.layout.folder / CLIENT_PAIR if self._presents else None
        scheduler = [str(plane.programs[SCHEDULER])]
        self._programs[SCHEDULER] = {SCHEDULER: scheduler, "entrypoint": scheduler}
        references = self.add_images(images)
        stand_in = [sys.executable, "-m", "podconform.cluster.embedded.node", plane.server, str(scaled(1))]
        isolation = choose_isolation(plane.layout.folder, self.options.progress)  # while the API server starts
        self.simulated.append(isolation.description)
        if isolation.bwrap:
            stand_in.append(str(isolation.bwrap))
            self.tools["bubblewrap"] = tool_version(isolation.bwrap, "bwrap")
        plane.spawn(_STAND_IN, stand_in, os.environ)
        self.tools |= plane.versions()
        plane.complete()
        self.api.create(node_named(NODE_NAME, self.api.server_version()))
        plane.wait_for_socket(_STAND_IN, EGRESS_SOCKET)
        self._started = True
        return references

    def stop(self) -> None:
        if not (self.options.keep and self._started):
            self._plane.stop()
            return
        reach = f"export KUBECONFIG={shlex.quote(str(self.kubeconfig))}"
        self.options.progress(f"Kubernetes {self.version} is still running. To reach it: {reach}")
        self.options.progress(f"To stop it: {self._plane.keep()}")

    def add_images(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        for image in images.values():
            commands = local_commands(image)
            self._programs[str(reference_to(image))] = commands
            self._programs.setdefault(image.repository, commands)  # for a chart that picks its own tag
        self._publish_programs()
        return {name: reference_to(image) for name, image in images.items()}

    def leave_out(self, images: Iterable[str]) -> None:
        self._programs |= {image: {LEFT_OUT: []} for image in images}
        self._publish_programs()

    def present_client_certificate(self) -> None:
        self._plane = ControlPlane(self.version, self.options.progress, flags=[PRESENTS_CERTIFICATE])
        self.simulated.append("The API server presents a client certificate, which few clusters are set up to do.")
        self._presents = True

    def _publish_programs(self) -> None:
        draft = self._plane.layout.programs.with_suffix(".new")
        draft.write_text(json.dumps(self._programs))
        draft.replace(self._plane.layout.programs)

    def logs(self, pod: Json, container: str) -> str:
        log = self._plane.layout.container_log(pod["metadata"]["uid"], container)
        return log.read_text(errors="replace") if log.exists() else ""

    def api_server_log(self) -> str:
        return self._plane.layout.log("kube-apiserver").read_text(errors="replace")

    def connect(self, pod: Json, port: int) -> socket.socket:
        with ExitStack() as on_failure:
            tunnel = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            tunnel.settimeout(scaled(Timeout.CALL))
            folder = os.open(self._plane.layout.folder, os.O_PATH)  # its own path may be too long for a socket's
            try:
                tunnel.connect(f"/proc/self/fd/{folder}/{EGRESS_SOCKET}")
            finally:
                os.close(folder)
            tunnel.sendall(f"CONNECT {pod['metadata']['uid']}:{port} HTTP/1.1\r\n\r\n".encode())
            with tunnel.makefile("rb", buffering=0) as reply:  # unbuffered, to leave the pod's first bytes unread
                status, _ = reply.readline().decode().strip(), reply.readline()
            if not status.startswith("HTTP/1.1 200"):
                reason = status.removeprefix("HTTP/1.1 502 ")
                raise ConnectionRefusedError(f"cannot reach the port {port} of the pod {name_of(pod)}: {reason}")
            on_failure.pop_all()
        return tunnel

    def mounted_file(self, pod: Json, volume: Json, path: str) -> bytes | None:
        for container in pod["spec"]["containers"]:
            for mount in container.get("volumeMounts", []):
                if mount["name"] == volume["name"]:
                    return (self._plane.layout.mount(pod["metadata"]["uid"], container, mount) / path).read_bytes()
        return None

    def restart_api_server(self) -> None:
        self._plane.restart_api_server()
