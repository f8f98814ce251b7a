"""The one interface behind which every provider stands."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from podconform.common.errors import CannotTell
from podconform.common.objects import Json
from podconform.common.versions import Version
from podconform.kube.api import Api
from podconform.target.model import Image, ImageReference

# The reasons in a pod's status or Events: the stand-in could not run it or its hook; a hook failed, as a kubelet says.
NOT_RUN_BY_STAND_IN, FAILED_HOOK = "NotRunByStandIn", "FailedPreStopHook"


class Capability(StrEnum):
    """What a check may need of a provider. Without it the check is `not-run`."""

    KUBELET = "kubelet"
    API_RESTART = "api-restart"
    BUILT_IMAGES = "built-images"  # the suite's images as their Dockerfiles make them, and not just their programs
    DISPOSABLE = "disposable"  # ours alone, so a check may add nodes, a default class or pods in kube-system


@dataclass(frozen=True)
class ClusterOptions:
    keep: bool = False
    node_image: str | None = None
    base_image: str | None = None
    kubeconfig: Path | None = None
    progress: Callable[[str], None] = field(default=lambda _: None)
    cert_manager: tuple[Json, ...] = ()  # the objects that install the real one
    context: str | None = None  # of `kubeconfig`, in place of its current one


class Cluster(ABC):
    """A control plane that can run a chart's pods."""

    provider: str
    capabilities: frozenset[Capability]

    # Set by `start`.
    api: Api
    kubeconfig: Path

    def __init__(self, version: Version, options: ClusterOptions) -> None:
        self.version = version
        self.options = options
        self.tools: dict[str, str] = {}  # name to version, for the report
        self.simulated: list[str] = []  # a sentence for each stand-in, for the report
        self.client_pair: Path | None = None  # the key and the certificate that the API server presents, if any

    @abstractmethod
    def start(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        """Bring the cluster up with these images, and return how pods name each. Raises CannotTell."""

    @abstractmethod
    def stop(self) -> None:
        """Remove all that `start` made, however far it got. With `keep`, say how to reach the cluster instead."""

    @abstractmethod
    def add_images(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        """Make more images runnable on the started cluster."""

    @abstractmethod
    def logs(self, pod: Json, container: str) -> str:
        """What a container has printed."""

    @abstractmethod
    def connect(self, pod: Json, port: int) -> AbstractContextManager[socket.socket]:
        """A TCP connection to one pod's container port, by way of loopback. Raises OSError."""

    def leave_out(self, images: Iterable[str]) -> None:
        """Pods with these images run nothing, and seem well. Only for a provider with no kubelet."""
        raise NotImplementedError

    def present_client_certificate(self) -> None:
        """Before `start`: has the API server show webhooks a certificate from the cluster's CA."""
        raise CannotTell("`clientCertificate` needs --provider embedded, whose API server is ours to set up")

    def mounted_file(self, pod: Json, volume: Json, path: str) -> bytes | None:
        """A file of a Secret or projected volume as the pod sees it now, or None if the provider cannot look."""
        return None

    def api_server_log(self) -> str:
        """What the API server has printed, or nothing if the provider cannot look."""
        return ""

    def runnable(self, obj: Json) -> Json:
        """One of the suite's own objects, as this provider must have it to run the images that it names."""
        return obj

    def restart_api_server(self) -> None:
        """Kill the API server and return once it is ready again. Needs `Capability.API_RESTART`."""
        raise NotImplementedError
