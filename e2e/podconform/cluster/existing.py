"""The `Cluster` that a user already has. It starts and stops nothing, and has no way to load an image."""

import re
import socket
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from podconform.cluster import port_forward
from podconform.cluster.api import Api, ApiError
from podconform.cluster.base import Capability, Cluster, ClusterOptions, NotRun
from podconform.cluster.kubeconfig import read_kubeconfig
from podconform.cluster.reaper import Reaper
from podconform.cluster.source_images import SourceImages
from podconform.core.confinement import confined
from podconform.core.errors import CannotTell
from podconform.core.images import Image, ImageReference
from podconform.core.objects import Json, dig, is_ready
from podconform.core.report import NotRunCause
from podconform.core.versions import VERSIONS, Version, minor_of

# What it takes to clean up. Nothing is made until these are known to be allowed.
_NEEDED = {
    "": ("namespaces", "persistentvolumes", "secrets"),
    "admissionregistration.k8s.io": ("mutatingwebhookconfigurations",),
    "storage.k8s.io": ("storageclasses",),
}


@dataclass(frozen=True)
class Survey:
    version: Version
    capabilities: frozenset[Capability]


def survey(kubeconfig: Path, context: str | None = None) -> Survey:
    """What the cluster is. Only reads."""
    api = Api(kubeconfig, context)
    try:
        reported = api.server_version()
        capabilities = _capabilities_of(api)
    except ApiError as error:
        raise CannotTell(f"cannot use the cluster of {kubeconfig}: {error}") from None
    minor = minor_of(reported)
    if minor is None or minor < VERSIONS[0].minor:
        raise CannotTell(f"the cluster of {kubeconfig} is {reported}; the suite needs {VERSIONS[0]} or later")
    return Survey(Version(minor, embedded=False), capabilities)


def expect_prebuilt(images: Mapping[str, Image]) -> None:
    for name, image in images.items():
        if not image.tag:
            raise CannotTell(
                f"the existing provider cannot build or load the image {name}:"
                " push it, and give its `repository` and `tag` in the target file"
            )


class ExistingCluster(Cluster):
    provider = "existing"
    capabilities: frozenset[Capability] = frozenset()  # until the cluster shows more

    def __init__(self, version: Version, options: ClusterOptions) -> None:
        super().__init__(version, options)
        assert options.kubeconfig
        self.kubeconfig = self._named = options.kubeconfig
        self._reaper: Reaper | None = None
        self._sources = SourceImages(options.base_image)

    def start(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        self.api = Api(self._named, self.options.context)
        try:
            self.capabilities = _capabilities_of(self.api)
            self._expect_permissions()
            self._expect_match_conditions()
        except ApiError as error:
            raise CannotTell(f"cannot use the cluster of {self._named}: {error}") from None
        if Capability.KUBELET not in self.capabilities:
            self.simulated.append("Not every node of this cluster has a container runtime, so none counts as real.")
        folder = Path(mkdtemp(prefix="podconform-"))
        self._reaper = Reaper(folder=folder)  # the copy holds credentials, so it goes even if we are killed
        self.kubeconfig = read_kubeconfig(self._named, self.options.context).write(folder)
        return self.add_images(images)

    def stop(self) -> None:
        """The cluster is the user's. `Environment` removes what the run put in it."""
        if self._reaper:
            self._reaper.reap()

    def add_images(self, images: Mapping[str, Image]) -> dict[str, ImageReference]:
        return {
            name: ImageReference(image.repository, image.tag) if image.tag else self._sources.add(image)
            for name, image in images.items()
        }

    def runnable(self, obj: Json) -> Json:
        return dict(self._sources.adapt(obj))

    def logs(self, pod: Json, container: str) -> str:
        query = {"container": container, "tailLines": "2000"}
        try:
            return self.api.request("GET", f"{self.api.path_of(pod)}/log", query=query).body.decode(errors="replace")
        except ApiError:  # it has not started, or its node has no kubelet
            return ""

    def connect(self, pod: Json, port: int) -> AbstractContextManager[socket.socket]:
        if Capability.KUBELET not in self.capabilities:
            raise NotRun("the cluster has no kubelet to forward a port to a pod", NotRunCause.NEEDS_KUBELET)
        return port_forward.forward(self.api, pod, port)

    def _expect_permissions(self) -> None:
        for group, resources in _NEEDED.items():
            for resource, verb in ((resource, verb) for resource in resources for verb in ("list", "delete")):
                attributes = {"group": group, "resource": resource, "verb": verb}
                review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
                if not self.api.create(review | {"spec": {"resourceAttributes": attributes}})["status"]["allowed"]:
                    raise CannotTell(f"the user of {self._named} may not {verb} {resource} in the whole cluster")

    def _expect_match_conditions(self) -> None:
        """With their gate off they are dropped in silence, and the target's webhooks would see everyone's pods."""
        webhook = {
            "name": "trial.podconform.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"name": "none", "namespace": "none"}},
        }
        trial = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"generateName": "podconform-"},
            "webhooks": [webhook],
        }
        if not self.api.create(confined(trial, "trial"), dry_run=True)["webhooks"][0].get("matchConditions"):
            raise CannotTell("the cluster drops a webhook's matchConditions, so none can be kept from others' pods")


def _capabilities_of(api: Api) -> frozenset[Capability]:
    """Stand-ins for nodes name no container runtime, or one of their own, such as `kwok-v0.7.0`."""
    nodes = [node for node in api.list("Node") if is_ready(node)]
    runtimes = [dig(node, "status", "nodeInfo", "containerRuntimeVersion", default="") for node in nodes]
    real = bool(runtimes) and all(re.match(r"(?!fake|kwok)[\w-]+://", runtime) for runtime in runtimes)
    return frozenset({Capability.KUBELET} if real else ())
