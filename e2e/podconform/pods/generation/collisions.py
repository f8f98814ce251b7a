"""Pods that already hold something that the webhook adds, made from what it did to a pod that had none of it."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from podconform.common.documents import Location
from podconform.common.objects import Json
from podconform.pods.changes import Change, Kind
from podconform.pods.schema import builtin_schema
from podconform.pods.workloads import containers_of

_OWN = "podconform-own"
_FIRST_CONTAINER = ("spec", "containers", 0)

_Entry = tuple[str, Location, Any]  # its description, where it goes, and its value


def colliding_pods(pod: Json, changes: Sequence[Change]) -> dict[str, Json]:
    """For each addition: a pod with the very same, and pods with an entry of their own under its name, path or port.

    Then for all additions to one field at once, as a webhook may note whether any container needed it.
    """
    pods = _holding(pod, (entry for change in changes for entry in _collisions(change, pod)), changes)
    by_field: dict[str, list[_Entry]] = defaultdict(list)
    for change in changes:
        by_field[".".join(change.field_path)] += list(_collisions(change, pod))[1:2]
    for field, entries in by_field.items():
        with suppress(LookupError):
            crowded = reduce(lambda so_far, entry: _with_entry(so_far, *entry[1:]), entries, pod)
            pods |= {f"with entries of its own in all {field}": _with_volumes(crowded, changes)} if entries[1:] else {}
    return pods


def pods_with_own_variables(pod: Json, changes: Iterable[Change]) -> dict[str, Json]:
    """For each variable that the webhook adds, a pod that gives it another value."""
    added = [change for change in changes if change.kind == Kind.ADDED and _type_of(change) == "EnvVar"]
    return _holding(
        pod, ((f"its own {c.path}", c.place.location, {"name": c.after["name"], "value": _OWN}) for c in added)
    )


def with_entries(pod: Json, additions: Iterable[Change], changes: Sequence[Change]) -> Json | None:
    """The pod that has these of all `changes` already. None if one is inside something that the API server adds."""
    try:
        for change in additions:
            pod = _with_entry(pod, change.place.location, change.after)
    except LookupError:
        return None
    return _with_volumes(pod, changes)


def _collisions(change: Change, pod: Json) -> Iterator[_Entry]:
    if change.kind not in (Kind.ADDED, Kind.CHANGED):
        return
    location, item = change.place.location, change.after
    yield f"the same {change.path}", location, item
    if change.kind != Kind.ADDED:
        return
    own = f"its own {change.path}"
    match _type_of(change):
        case "Volume":
            yield own, location, {"name": item["name"], "emptyDir": {"sizeLimit": "1Mi"}}
        case "VolumeMount":
            yield own, location, {"name": _OWN, "mountPath": item["mountPath"]}
        case "EnvVar":
            yield own, location, {"name": item["name"], "value": _OWN}
            source = {"fieldRef": {"fieldPath": "metadata.name"}}
            yield f"{own}, from a field", location, {"name": item["name"], "valueFrom": source}
        case "TopologySpreadConstraint":
            yield own, location, item | {"maxSkew": item["maxSkew"] + 1}
        case "Sysctl":
            yield _sysctl(item)
        case "PodSecurityContext":
            yield from map(_sysctl, item.get("sysctls", []))
        case "ContainerPort":
            yield from _ports(item, location)
        case "Container":
            twin = {"name": item["name"], "image": pod["spec"]["containers"][0]["image"]}
            for kind in ("containers", "initContainers"):  # the two lists share their names
                yield f"its own spec.{kind}[{item['name']}]", ("spec", kind, 0), twin
            for port in item.get("ports", []):
                yield from _ports(port, (*_FIRST_CONTAINER, "ports", 0))


def _ports(port: Json, location: Location) -> Iterator[_Entry]:
    number = port["containerPort"]
    yield f"its own port {number}", location, port | {"name": _OWN}
    if name := port.get("name"):
        yield f"its own port named {name}", location, {"name": name, "containerPort": number % 65535 + 1}


def _sysctl(sysctl: Json) -> _Entry:
    other = sysctl | {"value": f"{sysctl.get('value', '')}0"}
    return f"its own sysctl {sysctl['name']}", ("spec", "securityContext", "sysctls", 0), other


def _type_of(change: Change) -> str:
    field = builtin_schema().along(change.place.location)[-1]
    return field.type if field.shape == "one" else ""


def _holding(pod: Json, entries: Iterable[_Entry], changes: Sequence[Change] = ()) -> dict[str, Json]:
    pods = {}
    for description, location, value in entries:
        with suppress(LookupError):  # it is inside something that the API server adds, such as the token's volume
            pods[f"with {description}"] = _with_volumes(_with_entry(pod, location, value), changes)
    return pods


def _with_entry(pod: Json, location: Location, value: Any) -> Json:
    pod = copy.deepcopy(pod)
    parent: Any = pod
    for step, following in itertools.pairwise(location):
        if isinstance(step, str) and parent.get(step) is None:
            parent[step] = [] if isinstance(following, int) else {}
        parent = parent[step]
    if isinstance(parent, list):
        parent.append(copy.deepcopy(value))
    else:
        parent[location[-1]] = copy.deepcopy(value)
    return pod


def _with_volumes(pod: Json, changes: Sequence[Change]) -> Json:
    """A mount is valid only beside a volume of its name: the webhook's own, if it adds one."""
    added = {c.after["name"]: c.after for c in changes if c.kind == Kind.ADDED and _type_of(c) == "Volume"}
    mounted = {mount["name"] for container in containers_of(pod) for mount in container.get("volumeMounts") or []}
    volumes = pod["spec"].get("volumes") or []
    if missing := sorted(mounted - {volume["name"] for volume in volumes}):
        pod["spec"]["volumes"] = volumes + [added.get(name, {"name": name, "emptyDir": {}}) for name in missing]
    return pod
