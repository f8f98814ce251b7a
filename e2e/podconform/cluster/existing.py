"""The `Cluster` that a user already has. It starts and stops nothing, and has no way to load an image."""

import io
import re
import socket
import zipfile
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from podconform.cluster.base import Capability, Cluster, ClusterOptions
from podconform.cluster.confinement import confined
from podconform.common.errors import CannotTell, NotRun, NotRunCause
from podconform.common.objects import Json, dig, is_ready
from podconform.common.versions import VERSIONS, Version, minor_of
from podconform.kube import port_forward
from podconform.kube.api import Api, ApiError
from podconform.kube.kubeconfig import read_kubeconfig
from podconform.target.model import Image, ImageReference
from podconform.tools.reaper import Reaper

DEFAULT_BASE_IMAGE = "python:3.13-slim"
_VOLUME, _FOLDER, _VARIABLE = "podconform-source", "/podconform-source", "PODCONFORM_SOURCE"
_START = (
    "import io, os, runpy, sys, zipfile; folder, module = sys.argv.pop(1), sys.argv.pop(1); "
    f"zipfile.ZipFile(io.BytesIO(bytes.fromhex(os.environ['{_VARIABLE}']))).extractall(folder); "
    "sys.path.insert(0, folder); runpy.run_module(module, run_name='__main__')"
)
_NOT_ROOT = {"runAsUser": 65532, "runAsGroup": 65532}  # as their Dockerfiles say

# What it takes to clean up. Nothing is made until these are known to be allowed.
_NEEDED = {
    "": ("namespaces", "persistentvolumes", "secrets"),
    "admissionregistration.k8s.io": ("mutatingwebhookconfigurations",),
    "storage.k8s.io": ("storageclasses",),
}


class SourceImages:
    def __init__(self, base_image: str | None) -> None:
        self._base = base_image or DEFAULT_BASE_IMAGE
        self._images: dict[str, Image] = {}

    def add(self, image: Image) -> ImageReference:
        """A name that only `adapt` understands."""
        reference = ImageReference(image.repository, "source")
        self._images[str(reference)] = image
        return reference

    def adapt(self, value: Any) -> Any:
        """An object, or any part of one, with the base image wherever it names one of these."""
        if isinstance(value, list):
            return [self.adapt(item) for item in value]
        if not isinstance(value, dict):
            return self._base if isinstance(value, str) and value in self._images else value
        return {
            key: self.adapt(item) for key, item in (self._pod_spec(value) if "containers" in value else value).items()
        }

    def _pod_spec(self, spec: Json) -> Json:
        containers = list(map(self._container, spec["containers"]))
        if containers == spec["containers"]:
            return spec
        return spec | {
            "containers": containers,
            "volumes": [*spec.get("volumes", []), {"name": _VOLUME, "emptyDir": {}}],
        }

    def _container(self, container: Json) -> Json:
        image = self._images.get(container.get("image", ""))
        if not (image and image.build and "entrypoint" in image.programs):
            return container
        _python, _flag, module, *arguments = image.programs["entrypoint"]
        source = {"name": _VARIABLE, "value": _archive(image.build.context, module).hex()}
        return container | {
            "command": ["python", "-u", "-c", _START, _FOLDER, module, *arguments],
            "env": [*container.get("env", []), source],
            "volumeMounts": [*container.get("volumeMounts", []), {"name": _VOLUME, "mountPath": _FOLDER}],
            "securityContext": _NOT_ROOT | container.get("securityContext", {}),
        }


def _archive(folder: Path, package: str) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{package.partition('.')[0]}/__init__.py", "")
        for file in sorted([*folder.glob("*.py"), *folder.glob("*.json")]):
            archive.writestr(f"{package.replace('.', '/')}/{file.name}", file.read_bytes())
    return content.getvalue()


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
    return Survey(Version(minor), capabilities)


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
