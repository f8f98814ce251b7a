"""Which volumes pods and workloads have, and where their containers mount them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from podconform.core.objects import Json, dig, name_of
from podconform.core.workloads import containers_of

_TOKEN = "kube-api-access-"


class Mount(NamedTuple):
    container: str
    volume: str
    path: str  # empty for the volume itself, which counts with its pod's first container

    def __str__(self) -> str:
        if self.path:
            return f"the mount of {self.volume} at {self.path} in container {self.container}"
        return f"the volume {self.volume}"


def mounts_of(objects: Iterable[Json]) -> set[Mount]:
    """Of pods and of pod templates. Other objects have none."""
    return {mount for obj in objects for mount in _mounts(dig(obj, "spec", "template", default=obj))}


def mounts_twice(mounts: Set[Mount]) -> bool:
    paths = Counter((mount.container, mount.volume) for mount in mounts if mount.path)
    return any(count > 1 for count in paths.values())


def mismatches(pods: Iterable[Json], present: Set[Mount], absent: Set[Mount]) -> Iterator[str]:
    """A pod must have those of `present` that are for its own containers, and none of `absent`."""
    for pod in pods:
        has, containers = mounts_of([pod]), {container["name"] for container in containers_of(pod)}
        yield from (f"{name_of(pod)} lacks {m}" for m in sorted(present - has) if m.container in containers)
        yield from (f"{name_of(pod)} still has {mount}" for mount in sorted(absent & has))


def _mounts(pod: Json) -> Iterator[Mount]:
    for first in dig(pod, "spec", "containers", default=[])[:1]:
        yield from (Mount(first["name"], _name(volume), "") for volume in dig(pod, "spec", "volumes", default=[]))
    for container in containers_of(pod):
        yield from (Mount(container["name"], _name(m), m["mountPath"]) for m in container.get("volumeMounts") or [])


def _name(entry: Json) -> str:
    """The API server gives the token's volume another suffix in each pod."""
    return f"{_TOKEN}*" if entry["name"].startswith(_TOKEN) else str(entry["name"])
