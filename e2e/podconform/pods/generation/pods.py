"""Samples packed into a few pods."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from podconform.common.objects import Json, dig
from podconform.pods.generation import hints
from podconform.pods.generation.samples import Sample, Settings, hinted
from podconform.pods.merge import merge_pods
from podconform.pods.schema import POD, FieldPath, PodSchema

_VOLUMES = ("spec", "volumes")


def batches(samples: Iterable[Sample]) -> list[list[Sample]]:
    """As few groups as clashes allow. A group, or any part of one, makes one pod."""
    return _pack(samples, within_volume=False)


def build_pod(schema: PodSchema, samples: Sequence[Sample], base: Json) -> Json:
    """The base pod with the samples of one batch merged in. It keeps its own name and namespace."""
    generated = _tree(schema, [sample for sample in samples if not _is_volume(sample)])
    spec = generated.setdefault("spec", {})
    if volumes := _volumes(schema, samples):
        spec["volumes"] = volumes
    if spec.get("containers"):
        spec["containers"].append(_for_first_container(schema, base["spec"]["containers"][0], spec["containers"][0]))
    metadata = generated.get("metadata", {})
    for key in ("name", "namespace"):
        if key in metadata and dig(base, "metadata", key):
            del metadata[key]
    return merge_pods(base, generated)


def _is_volume(sample: Sample) -> bool:
    return sample.path[:2] == _VOLUMES


def _pack(samples: Iterable[Sample], *, within_volume: bool) -> list[list[Sample]]:
    groups: list[tuple[Settings, list[Sample]]] = []
    for sample in samples:
        # A pod can have many volumes, so those never clash until they are packed into one.
        own = {path: value for path, value in sample.settings.items() if within_volume or path[:2] != _VOLUMES}
        for settings, members in groups:
            if all(settings.get(path, value) == value for path, value in own.items()):
                settings |= own
                members.append(sample)
                break
        else:
            groups.append((own, [sample]))
    return [members for _, members in groups]


def _volumes(schema: PodSchema, samples: Sequence[Sample]) -> list[Json]:
    volumes = []
    seen: Counter[str] = Counter()
    for group in _pack(filter(_is_volume, samples), within_volume=True):
        volume = _tree(schema, group)["spec"]["volumes"][0]
        kind = next(key for key in volume if key in schema.types["Volume"] and key != "name").lower()
        seen[kind] += 1
        volumes.append(volume | {"name": f"sample-{kind}-{seen[kind]}" if seen[kind] > 1 else f"sample-{kind}"})
    parents = {path[:-1] for sample in samples for path in _paths_set(sample)}
    referred = {hints.VOLUMES[key]["name"]: hints.VOLUMES[key] for at in parents if (key := hinted(hints.VOLUMES, at))}
    return volumes + [referred[name] for name in sorted(referred)]


def _paths_set(sample: Sample) -> list[FieldPath]:
    return [path for path, value in sample.settings.items() if value is not None]


def _tree(schema: PodSchema, samples: Sequence[Sample]) -> Json:
    """Each list of objects gets one item."""
    pod: Json = {}
    for path, value in {path: sample.settings[path] for sample in samples for path in _paths_set(sample)}.items():
        node: Any = pod
        field = POD
        for name in path[:-1]:
            field = schema.types[field.type][name]
            node = _object_in(node, name, field.shape)
        if path[-1].startswith("#"):
            continue
        if value == {}:
            _object_in(node, path[-1], schema.types[field.type][path[-1]].shape)
        else:
            node[path[-1]] = copy.deepcopy(value)
    return pod


def _object_in(parent: Json, name: str, shape: str) -> Any:
    if shape == "list":
        return parent.setdefault(name, [{}])[0]
    child = parent.setdefault(name, {})
    return child.setdefault("sample", {}) if shape == "map" else child


def _for_first_container(schema: PodSchema, first: Json, generated: Json) -> Json:
    """Some webhooks rebuild only the first container, so it also gets the fields that clash with none of its own."""
    keyed_lists = [name for name, field in schema.types["Container"].items() if field.merge_key]
    extra = {key: value for key, value in generated.items() if not first.get(key) or key in keyed_lists}
    extra.pop("ports", None)  # a host port can be used once
    return extra | {"name": first.get("name")}
