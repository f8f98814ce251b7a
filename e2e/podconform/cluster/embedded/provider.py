"""The `Cluster` that needs no containers."""

import json
import os
import platform
import shlex
import socket
import sys
from collections.abc import Mapping
from contextlib import ExitStack

from podconform.cluster.base import Capability, Cluster, ClusterOptions
from podconform.cluster.embedded.control_plane import ControlPlane
from podconform.cluster.embedded.isolation import choose_isolation
from podconform.cluster.embedded.layout import EGRESS_SOCKET, NODE_ADDRESS, NODE_NAME
from podconform.cluster.embedded.programs import SCHEDULER, local_commands, reference_to
from podconform.cluster.tools import tool_version
from podconform.cluster.waiting import scaled
from podconform.core.images import Image, ImageReference
from podconform.core.objects import Json, name_of
from podconform.core.versions import Version

_STAND_IN = "node-stand-in"


class EmbeddedCluster(Cluster):
    provider = "embedded"
    capabilities = frozenset({Capability.API_RESTART, Capability.DISPOSABLE})

    def __init__(self, version: Version, options: ClusterOptions) -> None:
        super().__init__(version, options)
        self._plane = ControlPlane(version, options.progress)
        self._programs: dict[str, dict[str, list[str]]] = {}
        self._started = False

    def start(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        plane = self._plane
        plane.launch()
        self.api, self.kubeconfig = plane.api, plane.layout.kubeconfig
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
        self.api.create(_node(self.api.server_version()))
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
        draft = self._plane.layout.programs.with_suffix(".new")
        draft.write_text(json.dumps(self._programs))
        draft.replace(self._plane.layout.programs)
        return {name: reference_to(image) for name, image in images.items()}

    def logs(self, pod: Json, container: str) -> str:
        log = self._plane.layout.container_log(pod["metadata"]["uid"], container)
        return log.read_text(errors="replace") if log.exists() else ""

    def api_server_log(self) -> str:
        return self._plane.layout.log("kube-apiserver").read_text(errors="replace")

    def connect(self, pod: Json, port: int) -> socket.socket:
        with ExitStack() as on_failure:
            tunnel = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            tunnel.settimeout(scaled(10))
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


def _node(version: str) -> Json:
    architecture = "arm64" if platform.machine() == "aarch64" else "amd64"
    labels = {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux", "kubernetes.io/arch": architecture}
    room = {"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "4Ti", "pods": "10000"}  # nothing is really reserved
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": NODE_NAME, "labels": labels},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True", "reason": "StandIn"}],
            "addresses": [{"type": "InternalIP", "address": NODE_ADDRESS}, {"type": "Hostname", "address": NODE_NAME}],
            "nodeInfo": {"kubeletVersion": version, "operatingSystem": "linux", "architecture": architecture},
        },
    }
