"""Variants of a trigger that come from its own fields, the schema, or the webhook's patch, and from no list."""

import copy
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from podconform import Json, dig
from podconform.checks.valid_output.variants import Variants, in_every_container
from podconform.common.documents import Location
from podconform.engine.fields import Fields
from podconform.engine.sweep import value_at
from podconform.pods.changes import Change, Kind
from podconform.pods.generation.collisions import with_entries
from podconform.pods.generation.pods import build_pod
from podconform.pods.schema import POD, Field, FieldPath, PodSchema, builtin_schema

ALL = "all that it adds to"
LIKE = ("like-one", "like-two", "like-three")

_MOST_ALIKE = 4
_DEPTH = 4  # a container's fields, and theirs
_VALUES: dict[str, tuple[Any, ...]] = {"boolean": (True, False), "integer": (0, 1000)}
_IDENTITY = (("metadata", "name"), ("metadata", "namespace"))


def without_each_field(pod: Json) -> Variants:
    """Of many like entries only the first few go. The API server refuses a pod that lacks what it must have."""
    pods, seen = {}, Counter[tuple[str | int, ...]]()
    for location, path in _places({key: pod[key] for key in ("metadata", "spec")}, POD, (), ""):
        seen[kind := tuple(step for step in location if isinstance(step, str))] += 1
        if location[1:] and location not in _IDENTITY and seen[kind] <= _MOST_ALIKE:
            lesser = pods[f"without {path}"] = copy.deepcopy(pod)
            del value_at(lesser, location[:-1])[location[-1]]
    return pods


def _places(value: Any, field: Field, at: Location, path: str) -> Iterator[tuple[Location, str]]:
    steps = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for step in steps:
        child, inner = builtin_schema().child(field, step), value[step]
        name = inner.get("name", step) if isinstance(step, int) and isinstance(inner, dict) else step
        below = f"{path}.{step}".lstrip(".") if field.shape == "one" else f"{path}[{name}]"
        if not child.required:
            yield (*at, step), below
        yield from _places(inner, child, (*at, step), below)


def with_each_field_alone(fields: Fields, pod: Json) -> Variants:
    """A webhook that finds one field of a container may take its neighbours for granted, and a full pod has them."""
    pods: Variants = {}
    for sample in (sample for batch in fields.batches for sample in batch):
        path, words = sample.path[:_DEPTH], f"with only {'.'.join(sample.path[:_DEPTH])}"
        is_timing = sample.path == path and any(step.endswith("Probe") for step in path)
        is_wanted = path[:2] in (("spec", "containers"), ("spec", "securityContext")) and not is_timing
        if is_wanted and not sample.is_invented and words not in pods:
            pods[words] = build_pod(fields.schema, [sample], pod)
    return pods


def inherited_settings(schema: PodSchema) -> Variants:
    """Overlays that set, each way, what an added container gets from the pod, or may copy from its containers."""

    def settings(owner: str, *types: str) -> list[tuple[str, Any]]:
        plain = {name: field.type for name, field in schema.types[owner].items() if field.shape == "one"}
        return [(name, value) for name, kind in plain.items() if kind in types for value in _VALUES[kind]]

    def words(*chosen: tuple[str, Any]) -> str:
        return " and ".join(f"{name} {str(value).lower()}" for name, value in chosen)

    own, of_pod = settings("SecurityContext", *_VALUES), settings("PodSecurityContext", *_VALUES)
    pairs = [pair for pair in itertools.combinations([s for s in of_pod if s in own], 2) if len(dict(pair)) == 2]
    variants = {f"with {words(one)}": {"spec": dict([one])} for one in settings("PodSpec", "boolean")}
    for chosen in (*((one,) for one in of_pod), *pairs):
        variants[f"with {words(*chosen)}"] = {"spec": {"securityContext": dict(chosen)}}
    return variants | {f"whose containers have {words(s)}": in_every_container(securityContext=dict([s])) for s in own}


def with_part_of(pod: Json, changes: Sequence[Change]) -> Variants:
    """With each entry that the webhook adds to a list or a map, and with all that it adds to that field."""
    by_parent: dict[str, list[Change]] = defaultdict(list)
    for change in filter(is_new_entry, changes):
        by_parent[".".join(list_of(change))].append(change)
    parts = {change.path: [change] for entries in by_parent.values() for change in entries}
    parts |= {f"{ALL} {parent}": entries for parent, entries in by_parent.items() if entries[1:]}
    pods = {f"that has {words} already": with_entries(pod, part, changes) for words, part in parts.items()}
    return {words: partial for words, partial in pods.items() if partial}


def is_new_entry(change: Change) -> bool:
    return change.kind == Kind.ADDED and change.place.entry_depth == len(change.place.location)


def list_of(entry: Change) -> FieldPath:
    """Or the map that it is in."""
    return entry.field_path if isinstance(entry.place.location[-1], int) else entry.field_path[:-1]


def with_like_containers(pod: Json) -> Json:
    """Copies of the trigger's first container take its place. They have no ports, which would clash."""
    first, *others = pod["spec"]["containers"]
    model = {key: value for key, value in first.items() if key != "ports" and not key.endswith("Probe")}
    return pod | {"spec": pod["spec"] | {"containers": [*(model | {"name": name} for name in LIKE), *others]}}


def names_a_container(pod: Json) -> bool:
    """Whether a label or an annotation holds the name of the first, and so may pick it."""
    settings = json.dumps([dig(pod, "metadata", key) for key in ("labels", "annotations")])
    return pod["spec"]["containers"][0]["name"] in re.findall(r"[\w-]+", settings)
