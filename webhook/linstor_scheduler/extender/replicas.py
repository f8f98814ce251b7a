"""Which satellites hold a volume's data."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from linstor_scheduler.extender.nodes import linstor_name
from linstor_scheduler.raw import Json, field, items, text

_DISKLESS = ("DISKLESS", "DRBD_DISKLESS", "TIE_BREAKER")
_LEAVING = ("DELETE", "DRBD_DELETE", "EVICTED")
# A replica with one of these flags has no data, cannot serve it, or is about to lose it.
_UNUSABLE = (*_DISKLESS, "INACTIVE", *_LEAVING)


class VolumeId(NamedTuple):
    resource: str  # in lower case, since LINSTOR's names ignore case
    number: int = 0

    @classmethod
    def parse(cls, handle: str) -> "VolumeId":
        resource, _, number = handle.lower().partition("/")
        return cls(resource, int(number) if number.isdecimal() else 0)


class Copies(NamedTuple):
    """Where one volume is, by the names of satellites."""

    holders: frozenset[str]  # with an up-to-date replica
    deployed: frozenset[str]  # with its resource, even a diskless one, so that an attach needs no new resource
    outdated: frozenset[str] = frozenset()  # with a replica that cannot serve the data now


def copies(volumes: Sequence[VolumeId], resources: Sequence[Json]) -> list[Copies]:
    """Where each volume is, given LINSTOR's view of the resources."""
    deployed, with_disk = _satellites(resources, without=_LEAVING), _satellites(resources, without=_DISKLESS + _LEAVING)
    return [
        Copies(frozenset(found), deployed[volume.resource], with_disk[volume.resource] - found)
        for volume, found in zip(volumes, holders(volumes, resources), strict=True)
    ]


def holders(volumes: Iterable[VolumeId], resources: Iterable[Json]) -> list[set[str]]:
    """For each volume, the satellites with an up-to-date replica, given LINSTOR's view of the resources."""
    usable = _by_resource(resources, without=_UNUSABLE)
    return [
        {linstor_name(replica, "node_name") for replica in usable[resource] if _up_to_date(replica, number)}
        for resource, number in volumes
    ]


def _by_resource(resources: Iterable[Json], *, without: tuple[str, ...]) -> defaultdict[str, list[Json]]:
    grouped = defaultdict(list)
    for replica in resources:
        if not any(flag in without for flag in items(replica, "flags")):
            grouped[linstor_name(replica, "name")].append(replica)
    return grouped


def _satellites(resources: Iterable[Json], *, without: tuple[str, ...]) -> defaultdict[str, frozenset[str]]:
    grouped = _by_resource(resources, without=without).items()
    return defaultdict(frozenset, {name: frozenset(linstor_name(it, "node_name") for it in of) for name, of in grouped})


def _up_to_date(replica: Json, number: int) -> bool:
    if not _has_drbd(replica.get("layer_object")):
        return True  # plain LVM or ZFS has one copy and no disk state, and an evacuation leaves it where it is
    return "EVACUATE" not in items(replica, "flags") and any(
        (field(volume, "volume_number") or 0) == number and text(volume, "state", "disk_state") == "UpToDate"
        for volume in items(replica, "volumes")
    )


def _has_drbd(layer: object) -> bool:
    layers = [layer]
    while layers and not any(text(each, "type") == "DRBD" for each in layers):
        layers = [child for each in layers for child in items(each, "children")]
    return bool(layers)
