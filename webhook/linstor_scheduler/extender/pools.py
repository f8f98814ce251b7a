"""What a claim with no volume yet needs of LINSTOR's storage pools, and which satellites have it. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from linstor_scheduler.extender.nodes import linstor_name
from linstor_scheduler.raw import Json, text
from linstor_scheduler.storage import LINSTOR_DRIVER

MAX_NEEDS = 16  # of one pod; each is weighed against every pool
_FALSE = ("0", "f", "false")
_FOLLOWING_THE_POD = ("autoplacetopology", "followtopology")


class Room(IntEnum):
    NO_POOL = 0
    FULL = 1
    MAYBE = 2  # a thin pool, which LINSTOR may overcommit by a ratio that it does not list, or one of unknown size
    ENOUGH = 3


class Need(NamedTuple):
    """Of one new volume, or of several that are alike but for their sizes."""

    pools: frozenset[str]  # empty for any
    local: bool  # the volume cannot be reached from another node
    sizes: tuple[int, ...]  # in bytes

    @classmethod
    def of(cls, parameters: Iterable[tuple[str, str]], size: int) -> "Need | None":
        """Read a class's parameters as linstor-csi does. None if the pod's node has no say in where the volume goes."""
        given = {key.removeprefix(f"{LINSTOR_DRIVER}/").lower(): value.lower() for key, value in parameters}
        if given.keys() & {"nodelist", "clientlist"}:
            return None
        if given.get("placementpolicy", _FOLLOWING_THE_POD[0]) not in _FOLLOWING_THE_POD:
            return None
        if "allowremotevolumeaccess" in given:
            local = given["allowremotevolumeaccess"] in _FALSE
        else:
            local = {"drbd", "nvme"}.isdisjoint(given.get("layerlist", "drbd").split())
        return cls(frozenset(given.get("storagepool", "").split()), local, (size,))


class Pool(NamedTuple):
    name: str
    free: float  # in bytes; NaN while LINSTOR does not know
    thin: bool


Pools = Mapping[str, Sequence[Pool]]  # by satellite


def parse_pools(entries: Iterable[Json]) -> Pools:
    pools = defaultdict(list)
    for entry in entries:
        kind, kib = text(entry, "provider_kind"), entry.get("free_capacity")
        if kind != "DISKLESS":
            free = kib * 1024 if isinstance(kib, int) else math.nan
            pool = Pool(linstor_name(entry, "storage_pool_name"), free, kind.endswith("_THIN"))
            pools[linstor_name(entry, "node_name")].append(pool)
    return dict(pools)


def combine(needs: Iterable[Need], *, local: bool = False) -> list[Need]:
    """Volumes that draw on the same pools must fit there together. With `local`, none may be on another node."""
    sizes: defaultdict[tuple[frozenset[str], bool], list[int]] = defaultdict(list)
    for need in needs:
        sizes[need.pools, local or need.local] += need.sizes
    return [Need(*key, tuple(found)) for key, found in sizes.items()][:MAX_NEEDS]


def rooms(need: Need, pools: Pools) -> dict[str, Room]:
    """By satellite, for those that have any storage."""
    largest, total = max(need.sizes), sum(need.sizes)

    def room(of_satellite: Sequence[Pool]) -> Room:
        usable = [pool for pool in of_satellite if not need.pools or pool.name in need.pools]
        if not usable:
            return Room.NO_POOL
        if any(pool.free >= largest for pool in usable) and sum(pool.free for pool in usable) >= total:
            return Room.ENOUGH
        return Room.MAYBE if any(math.isnan(it.free) or (it.thin and it.free) for it in usable) else Room.FULL

    return {satellite: room(found) for satellite, found in pools.items()}
