"""The `kind` provider: real kubelets, containerd and Services, and the target's real image."""

import math
import re
import shlex
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import yaml

from podconform.cluster.base import Capability, Cluster, ClusterOptions
from podconform.cluster.kind.engine import CHOICE_VARIABLE, RAISE_INOTIFY_LIMIT, Engine, require_engine
from podconform.cluster.kind.images import Prepared, prepare
from podconform.cluster.kind.node import Node, claim_kept, keep, load_images, new_folder, ticket_name
from podconform.common.errors import CannotTell, precondition
from podconform.common.objects import Json, dig, is_ready, merge_values, name_of
from podconform.common.timeouts import Timeout
from podconform.common.versions import VERSIONS, Version, minor_of, minor_of_image
from podconform.common.waiting import TimedOut, eventually, expect, scaled
from podconform.kube import port_forward
from podconform.kube.api import Api, ApiError
from podconform.kube.calls import DISABLED_METRICS
from podconform.target.model import Image, ImageReference
from podconform.tools.cache import tool, tool_version
from podconform.tools.commands import run
from podconform.tools.reaper import Reaper

# In a checkout this is a link to the file at the root; a wheel holds a copy.
CONFIG_FILE = Path(__file__).with_name("kind-config.yaml")
_KUBEADM_SECONDS = {"controlPlaneComponentHealthCheck": 240, "kubeletHealthCheck": 240, "kubernetesAPICall": 60}

_OLDEST = "0.31.0"  # it also runs the node images of earlier releases
_FOR_PODMAN_6 = "0.33.0"  # earlier ones cannot list its containers

_LAST_WITH_V1BETA3 = 34  # that we know of

_PYTEST_KIND = (sys.executable, "-Pm", "podconform.cluster.kind.creation")
# How a node ends when its systemd gets no inotify instance.
_NO_INOTIFY = re.compile(r"too many open files|could not find a log line that matches", re.IGNORECASE)


def config_for(version: Version) -> Json:
    try:
        config = yaml.safe_load(CONFIG_FILE.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise CannotTell(f"cannot read {CONFIG_FILE.resolve()}: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise CannotTell(f"{CONFIG_FILE.resolve()} holds no kind configuration")
    config = merge_values(config, {"featureGates": version.feature_gates})
    config = merge_values(config, {"runtimeConfig": version.runtime_config} if version.runtime_config else {})
    return _with_few_metrics(config) if version.minor <= _LAST_WITH_V1BETA3 else config


def with_timeouts(config: Json, scale: float) -> Json:
    """Stretch kubeadm's time-outs, in both its API versions: which one is used depends on the kind release."""
    if scale <= 1:
        return config
    timeouts = {name: f"{math.ceil(seconds * scale)}s" for name, seconds in _KUBEADM_SECONDS.items()}
    api_server = {"timeoutForControlPlane": timeouts["controlPlaneComponentHealthCheck"]}
    return _patched(
        config,
        {"apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "ClusterConfiguration", "apiServer": api_server},
        {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration", "timeouts": timeouts},
    )


def _with_few_metrics(config: Json) -> Json:
    """kind gives these versions kubeadm's v1beta3, whose `extraArgs` is a map, so kind's own arguments stay."""
    patch = {"apiServer": {"extraArgs": {"disabled-metrics": DISABLED_METRICS}}}
    return _patched(config, {"apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "ClusterConfiguration", **patch})


def _patched(config: Json, *patches: Json) -> Json:
    present = config.get("kubeadmConfigPatches") or []
    return config | {"kubeadmConfigPatches": [*present, *map(yaml.safe_dump, patches)]}


def release_for(version: Version, engine: Engine) -> str:
    """A minor that has no node image of ours gets the newest kind that we know."""
    images = [version.node_image] if version.node_image else [known.node_image for known in VERSIONS]
    least = _FOR_PODMAN_6 if _is_podman_6(engine) else _OLDEST
    return max([least, *(image.kind for image in images if image)], key=_numbers)


def kind_for(version: Version, engine: Engine, progress: Callable[[str], None]) -> Path:
    kind = tool("kind", release_for(version, engine), progress)
    if _is_podman_6(engine) and _numbers(found := tool_version(kind, "kind")) < _numbers(_FOR_PODMAN_6):
        raise CannotTell(f"Podman 6 needs kind {_FOR_PODMAN_6} or later, but PODCONFORM_KIND names kind {found}")
    return kind


def _is_podman_6(engine: Engine) -> bool:
    return engine.name == "podman" and _numbers(engine.client_version or engine.version) >= [6]


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.partition("-")[0].split(".") if part.isdecimal()]


class KindProvider(Cluster):
    provider = "kind"
    capabilities = frozenset(Capability)

    # Set by `start`.
    _engine: Engine
    _kind: Path
    _kubectl: Path
    _ticket: str
    _folder: Path  # named as the cluster is
    _reaper: Reaper

    def __init__(self, version: Version, options: ClusterOptions) -> None:
        super().__init__(version, options)
        self._owned = False  # there is something to clean up
        self._nodes: list[Node] = []  # once the cluster has come up
        self._logged_before: set[str] = set()  # by a kept cluster's API server, whose lines each have their time

    def start(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        node_image, config = self._node_image(), config_for(self.version)
        self._engine = require_engine(self.version.minor)
        self._kind = kind_for(self.version, self._engine, self.options.progress)
        self._kubectl = tool("kubectl", progress=self.options.progress)
        self._ticket = ticket_name(self._engine, node_image, config)
        self.tools |= {"kind": tool_version(self._kind, "kind"), self._engine.name: self._engine.version}
        try:
            prepared = self._prepare(images)  # first: a build fails sooner, and is quicker with no cluster beside it
            if not self._reuse():
                self._create(node_image, config)
            return self._load(prepared)
        except BaseException as error:
            self.stop()
            if isinstance(error, OSError | ApiError):
                raise CannotTell(f"cannot set up the kind cluster: {error}") from None
            raise

    def stop(self) -> None:
        if not self._owned:
            return
        self._owned = False
        if self.options.keep and self._nodes:
            self._keep()
        else:
            self._delete()

    def add_images(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        try:
            return self._load(self._prepare(images))
        except OSError as error:
            raise CannotTell(f"cannot add images to the kind cluster: {error}") from None

    def logs(self, pod: Json, container: str) -> str:
        path = self.api.path("Pod", name_of(pod), pod["metadata"]["namespace"]) + "/log"
        try:
            return self.api.request("GET", path, query={"container": container}).body.decode(errors="replace")
        except ApiError as error:
            if error.status not in (400, 404):  # not started yet, or gone
                raise
            return ""

    def connect(self, pod: Json, port: int) -> AbstractContextManager[socket.socket]:
        return port_forward.forward(self.api, pod, port)

    def mounted_file(self, pod: Json, volume: Json, path: str) -> bytes | None:
        place = pod["metadata"]["uid"], "secret" if "secret" in volume else "projected", volume["name"], path
        return next(filter(None, (node.volume_file(*place) for node in self._nodes)), None)

    def api_server_log(self) -> str:
        lines = self._control_plane().api_server_log().splitlines()
        return "\n".join(line for line in lines if line not in self._logged_before)

    @precondition()
    def restart_api_server(self) -> None:
        node = self._control_plane()
        old = node.api_servers()
        expect(old, f"found no API server to kill on {node.name}")
        for container in old:
            node.kill(container)
        eventually(
            "a new API server", lambda: expect(node.api_servers() - old, "none has started"), timeout=Timeout.SERVER
        )
        eventually(
            "the API server", lambda: self.api.request("GET", "/readyz"), timeout=Timeout.SERVER, retry_on=(ApiError,)
        )

    def _control_plane(self) -> Node:
        return next(node for node in self._nodes if node.name.endswith("-control-plane"))

    def _node_image(self) -> str:
        if image := self.options.node_image:
            if minor_of_image(image) is not None:
                self._require_version(image.partition("@")[0].rpartition(":")[2])
            return image
        if self.version.node_image is None:
            raise CannotTell(f"no node image is pinned for Kubernetes {self.version}; name one with --node-image")
        return self.version.node_image.reference

    def _require_version(self, found: str) -> None:
        if minor_of(found) != self.version.minor:
            problem = f"the node image holds Kubernetes {found}, but the run is for {self.version}"
            raise CannotTell(f"{problem}; make --k8s and --node-image agree")

    def _own(self, folder: Path) -> None:
        """From here on the cluster is deleted however this process ends, unless `_keep` is reached."""
        self._folder, self.kubeconfig = folder, folder / "kubeconfig"
        deletion: list[str | Path] = [*_PYTEST_KIND, "delete", folder.name, self._kind, self.kubeconfig]
        self._reaper = Reaper(folder=folder, command=deletion, env=self._engine.kind_environment)
        self._owned = True

    def _reuse(self) -> bool:
        folder = claim_kept(self._engine, self._ticket)
        if folder is None:
            return False
        self._own(folder)
        self.options.progress(f"reusing the kind cluster {folder.name}")
        try:
            self._await_ready(timeout=Timeout.DEFAULT)
        except CannotTell as error:
            self.options.progress(f"replacing it: {error}")
            self.stop()
            return False
        self._logged_before = set(self._control_plane().api_server_log().splitlines())
        return True

    def _create(self, node_image: str, config: Json) -> None:
        self._own(new_folder(self._engine, self.version))
        name, config_file = self._folder.name, self._folder / "kind-config.yaml"
        self.options.progress(f"creating the kind cluster {name}")
        config_file.write_text(yaml.safe_dump(with_timeouts(config, scaled(1))))
        answer = run(
            [*_PYTEST_KIND, "create", name, node_image, self._kind, self._kubectl, self.kubeconfig, config_file],
            timeout=Timeout.BUILD,
            env=self._engine.kind_environment,
            check=False,
            group=self._reaper.group,
            title="kind create cluster",
        )
        if answer.code:
            problem = f"kind could not create the cluster: {answer.complaint.removeprefix('ERROR: ')}"
            if "failed to pull image" in problem:
                problem = f"cannot pull {node_image}; name a node image that {self._engine.name} has with --node-image"
            elif _NO_INOTIFY.search(answer.stdout + answer.stderr):
                problem += f"; if the engine's machine is out of inotify instances, run there: {RAISE_INOTIFY_LIMIT}"
            raise CannotTell(problem, answer.stdout + answer.stderr)
        self._await_ready(timeout=Timeout.DRAIN)

    def _await_ready(self, timeout: float) -> None:
        self.api = Api(self.kubeconfig)
        names = sorted(self._engine.nodes(self._folder.name))

        def ready_nodes() -> list[Json]:
            nodes = [self.api.get("Node", name) for name in names]
            expect(nodes and all(map(is_ready, nodes)), "a node is not ready")
            dns = self.api.get("Deployment", "coredns", "kube-system")
            expect(dig(dns, "status", "readyReplicas"), "CoreDNS is not ready")
            return nodes

        try:
            nodes = eventually("the kind cluster", ready_nodes, timeout=timeout, retry_on=(ApiError,))
        except TimedOut as error:
            raise CannotTell(f"{error}; --timeout-scale gives it longer", self._description()) from None
        self._require_version(self.api.server_version())
        runtime, _, version = nodes[0]["status"]["nodeInfo"]["containerRuntimeVersion"].partition("://")
        self.tools[runtime] = version
        self._nodes = [Node(self._engine, name) for name in names]

    def _description(self) -> str:
        command: list[str | Path] = [*_PYTEST_KIND, "describe", self._folder.name, self._kubectl, self.kubeconfig]
        try:
            answer = run(command, check=False, group=self._reaper.group, title="kubectl get")
        except CannotTell as error:
            return str(error)
        return answer.stdout + answer.stderr

    def _prepare(self, images: Mapping[str, Image]) -> dict[str, Prepared]:
        return {key: prepare(self._engine, image, self.options) for key, image in images.items()}

    def _load(self, prepared: Mapping[str, Prepared]) -> dict[str, ImageReference]:
        present = [node.images() for node in self._nodes]
        needed = {str(image.reference) for image in prepared.values() if any(map(image.must_load, present))}
        if needed:
            self.options.progress(f"loading {', '.join(sorted(needed))}")
            load_images(self._engine, self._nodes, sorted(needed))
        return {key: image.reference for key, image in prepared.items()}

    def _keep(self) -> None:
        self._reaper.disarm()
        self.options.progress(f"kept the kind cluster {self._folder.name}")
        self.options.progress(f"  use it:    export KUBECONFIG={shlex.quote(str(self.kubeconfig))}")
        self.options.progress(f"  delete it: {self._deletion_line}")
        try:
            keep(self._engine, self._folder, self._ticket)
        except (CannotTell, OSError) as error:
            self.options.progress(f"  the next run cannot reuse it: {error}")

    def _delete(self) -> None:
        self.options.progress(f"deleting the kind cluster {self._folder.name}")
        if problem := self._reaper.reap(scaled(Timeout.SERVER)):
            self.options.progress(f"it may still be there ({problem.splitlines()[-1]}); run: {self._deletion_line}")

    @property
    def _deletion_line(self) -> str:
        # Without --kubeconfig, kind would rewrite the user's.
        words = [str(self._kind), "delete", "cluster", f"--name={self._folder.name}", f"--kubeconfig={self.kubeconfig}"]
        return f"{CHOICE_VARIABLE}={self._engine.name} {shlex.join(words)}"
