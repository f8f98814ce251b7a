"""The objects of a chart, a Kustomize folder or files, with no cluster."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from podconform.common.documents import dump_yaml
from podconform.common.errors import CannotTell
from podconform.common.manifests import read_objects
from podconform.common.objects import Json, dig, name_of
from podconform.common.redaction import redact
from podconform.common.versions import DEFAULT_VERSION
from podconform.pods.workloads import WORKLOAD_KINDS
from podconform.review.hooks import CONFIGURATION_KINDS
from podconform.target.model import Chart, ImageReference, Source, split_reference
from podconform.tools.cache import tool
from podconform.tools.commands import run
from podconform.tools.helm import Helm, HelmError, objects_in

DEFINITION = "CustomResourceDefinition"


def home_of(objects: Sequence[Json]) -> str | None:
    """The namespace in which the objects expect their webhook to run, if they name one."""
    webhooks = [hook for obj in _of_kind(objects, CONFIGURATION_KINDS[0]) for hook in _items(obj, "webhooks")]
    unplaced = {name_of(obj) for obj in _of_kind(objects, "ServiceAccount") if not _namespace_of(obj)}
    subjects = [subject for obj in objects for subject in _items(obj, "subjects")]
    named = [
        *(dig(webhook, "clientConfig", "service", "namespace") for webhook in webhooks),
        *map(_namespace_of, _of_kind(objects, *WORKLOAD_KINDS)),
        *(dig(subject, "namespace") for subject in subjects if dig(subject, "name") in unplaced),
    ]
    return next((str(name) for name in named if name), None)


def namespaces_made(objects: Sequence[Json]) -> set[str]:
    return set(map(name_of, _of_kind(objects, "Namespace")))


def namespaces_expected(objects: Sequence[Json]) -> set[str]:
    """Those that hold some of the objects, and that none of them makes."""
    return {*filter(None, map(_namespace_of, objects))} - namespaces_made(objects)


def as_applied(objects: Sequence[Json]) -> list[Json]:
    """As `kubectl apply` takes them: the last of a name counts, and Helm's annotations mean nothing."""
    applied = {}
    for obj in objects:
        metadata = dict(obj["metadata"])
        if annotations := metadata.get("annotations"):
            metadata["annotations"] = {key: text for key, text in annotations.items() if not key.startswith("helm.sh/")}
        group = obj["apiVersion"].rpartition("/")[0]
        applied[group, obj["kind"], _namespace_of(obj), name_of(obj)] = obj | {"metadata": metadata}
    return list(applied.values())


def set_images(objects: Sequence[Json], images: Mapping[str, ImageReference], loaded: Sequence[ImageReference]) -> None:
    """`images` is by the name in the objects, with or without its tag. No registry has those that were `loaded`."""
    for container in _containers_in(list(objects)):
        if image := images.get(container["image"]) or images.get(split_reference(container["image"])[0]):
            container["image"] = str(image)
            if image in loaded:
                container["imagePullPolicy"] = "IfNotPresent"


def images_in(objects: Sequence[Json]) -> set[str]:
    return {container["image"] for container in _containers_in(list(objects))}


def _containers_in(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        for containers in (value.get("initContainers"), value.get("containers")):
            if isinstance(containers, list):
                yield from (container for container in containers if isinstance(dig(container, "image"), str))
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _containers_in(child)


def _items(obj: Json, key: str) -> list[Any]:
    """The API server refuses any other shape, with a better message than ours."""
    return items if isinstance(items := obj.get(key), list) else []


def _of_kind(objects: Sequence[Json], *kinds: str) -> list[Json]:
    return [obj for obj in objects if obj["kind"] in kinds]


def _namespace_of(obj: Json) -> str | None:
    return str(namespace) if (namespace := dig(obj, "metadata", "namespace")) else None


def render(source: Source, name: str = "release", namespace: str = "default", *more: str) -> list[Json]:
    """Every object, with a chart's CRDs and hooks but not its tests. Only a chart uses the rest; `more` are flags."""
    if isinstance(source, Chart):
        flags = "--include-crds", "--skip-tests", f"--kube-version={DEFAULT_VERSION}.0"
        try:
            return Helm(Path(os.devnull)).template(name, namespace, source, *flags, *more)
        except HelmError as error:
            raise CannotTell(str(error)) from None
    if source.kustomize:
        return _kustomize(source.kustomize)
    return [obj for file in source.files for obj in read_objects(file, repeated_keys=True)]


def pack(objects: Sequence[Json], folder: Path) -> Chart:
    """A chart, in this empty folder, that renders just these objects. They are files, so `{{` in them stays text."""
    (folder / "Chart.yaml").write_text(dump_yaml({"apiVersion": "v2", "name": "manifests", "version": "0.0.0"}))
    (folder / "objects.yaml").write_text("---\n".join(map(dump_yaml, objects)))
    (folder / "templates").mkdir()
    (folder / "templates/objects.yaml").write_text('{{ .Files.Get "objects.yaml" }}')
    return Chart(folder, {})


def _kustomize(folder: Path) -> list[Json]:
    # Projects' Makefiles often lift the restriction, and a target file may name any file anyway.
    command: list[str | Path] = [tool("kubectl"), "kustomize", "--load-restrictor=LoadRestrictionsNone", folder]
    done = run(command, env=os.environ | {"KUBECONFIG": os.devnull}, check=False)
    if done.code:
        said = " ".join(line for line in done.stderr.splitlines() if not line.startswith("# Warning"))
        raise CannotTell(f"kubectl kustomize {folder} failed: {redact(said.strip().removeprefix('error: '))[:2000]}")
    return objects_in(done.stdout)
