"""Where a pod may go, and where it should. Pure."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from linstor_scheduler.extender.facts import Facts
from linstor_scheduler.extender.nodes import Node, Place, Satellite, Satellites
from linstor_scheduler.extender.pools import Need, Pools, Room, rooms
from linstor_scheduler.extender.replicas import Copies
from linstor_scheduler.raw import Json, text

LOCAL_ONLY = "stork.libopenstorage.org/preferLocalNodeOnly"
NO_LOCALITY = "stork.libopenstorage.org/disableHyperconvergence"

REPLICA_POINTS, RACK_POINTS, ZONE_POINTS, REGION_POINTS = 100, 50, 25, 10
ROOM_POINTS = {Room.ENOUGH: REPLICA_POINTS, Room.MAYBE: REPLICA_POINTS // 2}
MAX_SCORE = 10
_NO_REPLICA = "node(s) lack an up-to-date replica of a LINSTOR volume"
_NO_ROOM = {
    Room.NO_POOL: "node(s) lack the LINSTOR storage pool for a new volume that must be local",
    Room.FULL: "node(s) lack room in LINSTOR for a new volume that must be local",
}


@dataclass(frozen=True)
class Layout:
    """What is known about one pod's data."""

    satellites: Satellites
    holders: Sequence[Set[str]]  # for each volume, the satellites with an up-to-date replica
    nodes: Sequence[Node]  # the whole cluster, since data may sit on a node that the pod cannot use
    deployed: Set[str] = frozenset()  # the satellites on which the pod needs no new resource
    room: Mapping[str, int] = field(default_factory=dict)  # each satellite's points for the volumes yet to be made

    @classmethod
    def of(
        cls,
        satellites: Satellites | None,
        copies: Sequence[Copies],
        nodes: Sequence[Node] = (),
        room: Mapping[str, int] | None = None,
    ) -> "Layout":
        """Without the list of satellites, those that report a replica or free space count as online."""
        holders, room = [each.holders for each in copies], room or {}
        satellites = satellites or Satellites(Satellite(name, "ONLINE") for name in set(room).union(*holders))
        deployed = frozenset.intersection(*(each.deployed for each in copies)) if copies else frozenset()
        return cls(satellites, holders, nodes, deployed, room)


Score = Callable[[Sequence[Node], Layout], list[int]]
_Area = tuple[str, ...]


def asks_for(pod: Json, annotation: str) -> bool:
    return text(pod, "metadata", "annotations", annotation).lower() in ("true", "t", "1")


def judge(
    candidates: Sequence[Node], known: Facts, needs: Sequence[Need] = (), *, local_only: bool, all_provisioned: bool
) -> dict[str, str]:
    """The rejections, given whichever answers came.

    A guess never leaves a pod without a node, unless the pod would rather wait than be away from its data.
    """
    if local_only and known.failures:
        reason = f"node(s) cannot be checked for preferLocalNodeOnly, with no answer from {known.failures[0]:.200}"
        return dict.fromkeys((node.name for node in candidates), reason)
    if known.satellites is None:
        return {}
    layout = Layout.of(known.satellites, known.copies or [])
    if not all_provisioned:
        layout = replace(layout, deployed=frozenset())
    rejected = rejections(candidates, layout, local_only=local_only)
    if known.copies is None and all_provisioned and len(rejected) == len(candidates):
        # A closed node may have the pod's resources, and may be the only one that its volumes allow.
        everywhere = {found.name for node in candidates if (found := known.satellites.of(node))}
        return rejections(candidates, replace(layout, deployed=everywhere), local_only=False)
    if known.pools is not None:
        rejected = without_room(candidates, known.satellites, needs, known.pools) | rejected
    return rejected


def without_room(
    candidates: Sequence[Node], satellites: Satellites, needs: Sequence[Need], pools: Pools
) -> dict[str, str]:
    """The nodes on which LINSTOR cannot make a volume that has to be on the pod's own node."""
    reasons = {}
    for by_satellite in (rooms(need, pools) for need in needs if need.local):
        for node in candidates:
            if (found := satellites.of(node)) and (reason := _NO_ROOM.get(by_satellite.get(found.name, Room.NO_POOL))):
                reasons[node.name] = reason
    return reasons


def room_points(needs: Sequence[Need], pools: Pools) -> Counter[str]:
    """A new volume is made on the pod's node if it fits there, so room counts as a replica does."""
    points: Counter[str] = Counter()
    for need in needs:
        found = rooms(need, pools).items()
        points.update({name: ROOM_POINTS[room] * len(need.sizes) for name, room in found if room in ROOM_POINTS})
    return points


def rejections(candidates: Sequence[Node], layout: Layout, *, local_only: bool) -> dict[str, str]:
    """The nodes that cannot take the pod, each with its reason."""
    reasons = {}
    for node in candidates:
        satellite = layout.satellites.of(node)
        if satellite is None:
            reasons[node.name] = "node(s) are not known to LINSTOR"
        elif not satellite.online:
            reasons[node.name] = f"node(s) are {satellite.status} in LINSTOR"
        elif satellite.closed_by and satellite.name not in layout.deployed:
            reasons[node.name] = f"node(s) are flagged {satellite.closed_by} in LINSTOR and take no new resource"
        elif local_only and not all(satellite.name in holders for holders in layout.holders):
            reasons[node.name] = _NO_REPLICA
    return reasons


def score(candidates: Sequence[Node], layout: Layout) -> list[int]:
    """A score from 0 to 10 for each candidate. Rounding down leaves 10 to the best nodes alone."""
    nodes = {node.name: node for node in (*layout.nodes, *candidates)}
    online = {
        name: found.name for name, node in nodes.items() if (found := layout.satellites.of(node)) and found.online
    }
    place_of = {satellite: nodes[name].place for name, satellite in online.items()}

    # Every node earns what the areas around it earn, and one with a replica the difference on top.
    by_area: Counter[_Area] = Counter()
    on_top = Counter(layout.room)
    for holders in layout.holders:
        areas: dict[_Area, int] = {}
        for holder in holders & place_of.keys():
            around = _areas(place_of[holder])
            areas |= around
            on_top[holder] += REPLICA_POINTS - sum(around.values())
        by_area.update(areas)

    by_place = {place: sum(by_area[area] for area in _areas(place)) for place in {node.place for node in candidates}}
    points = [by_place[node.place] + on_top[online[node.name]] if node.name in online else 0 for node in candidates]
    best = max(points, default=0) or 1
    return [MAX_SCORE * each // best for each in points]


def _areas(place: Place) -> dict[_Area, int]:
    """The region, zone and rack around a place, each with the points that it adds to the wider ones.

    Names repeat, so an area includes the wider ones' names: rack 1 of one zone is not rack 1 of another.
    """
    areas: dict[_Area, int] = {}
    for depth, (name, points) in enumerate(zip(place, (REGION_POINTS, ZONE_POINTS, RACK_POINTS), strict=True), 1):
        if name:
            areas[place[:depth]] = points - sum(areas.values())
    return areas
