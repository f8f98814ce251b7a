"""The `Cluster` of `probe --k8s`: etcd and kube-apiserver, with no controller, scheduler or node."""

import socket
from collections.abc import Mapping

from podconform.cluster.base import Capability, Cluster, ClusterOptions
from podconform.cluster.embedded.control_plane import ControlPlane
from podconform.common.errors import NotRun
from podconform.common.objects import Json
from podconform.common.versions import Version
from podconform.target.model import Image, ImageReference


class ApiServerOnly(Cluster):
    provider = "probe"
    capabilities = frozenset({Capability.DISPOSABLE})

    def __init__(self, version: Version, options: ClusterOptions) -> None:
        super().__init__(version, options)
        self.simulated.append("The API server has no controllers and no node, and calls the webhook through a relay.")
        self._plane: ControlPlane | None = None

    def launch(self) -> None:
        """Let the API server start while the caller does other work."""
        if not self._plane:
            self._plane = ControlPlane(self.version, self.options.progress, controllers=False)
            self._plane.launch()

    def start(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        self.launch()
        assert self._plane
        self._plane.wait_until_serving()
        self.kubeconfig, self.api = self._plane.layout.kubeconfig, self._plane.api
        return self.add_images(images)

    def stop(self) -> None:
        if plane := self._plane:
            self._plane = None
            plane.stop()

    def add_images(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        """Pods can name them, though none runs."""
        return {name: ImageReference(image.repository, image.tag or "1") for name, image in images.items()}

    def logs(self, pod: Json, container: str) -> str:
        return ""

    def connect(self, pod: Json, port: int) -> socket.socket:
        raise NotRun.no_chart()
