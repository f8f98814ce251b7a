"""What a source's objects say about how it must be installed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from podconform.core.images import ImageReference, split_reference
from podconform.core.objects import Json, dig, name_of
from podconform.core.webhook_rules import CONFIGURATION_KINDS
from podconform.core.workloads import WORKLOAD_KINDS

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
