"""Where a pod may go, and where it should. Pure."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace

from linstor_scheduler.extender.nodes import Node, Place, Satellite, Satellites
from linstor_scheduler.extender.replicas import Copies
from linstor_scheduler.raw import Json, text

LOCAL_ONLY = "stork.libopenstorage.org/preferLocalNodeOnly"
NO_LOCALITY = "stork.libopenstorage.org/disableHyperconvergence"

REPLICA_POINTS, RACK_POINTS, ZONE_POINTS, REGION_POINTS = 100, 50, 25, 10
MAX_SCORE = 10
_NO_REPLICA = "node(s) lack an up-to-date replica of a LINSTOR volume"


@dataclass(frozen=True)
class Layout:
    """What is known about one pod's data."""

    satellites: Satellites
    holders: Sequence[Set[str]]  # for each volume, the satellites with an up-to-date replica
    nodes: Sequence[Node]  # the whole cluster, since data may sit on a node that the pod cannot use
    deployed: Set[str] = frozenset()  # the satellites on which the pod needs no new resource

    @classmethod
    def of(cls, satellites: Satellites | None, copies: Sequence[Copies], nodes: Sequence[Node] = ()) -> "Layout":
        """Without the list of satellites, those that report a replica count as online."""
        holders = [each.holders for each in copies]
        satellites = satellites or Satellites(Satellite(name, "ONLINE") for name in frozenset().union(*holders))
        deployed = frozenset.intersection(*(each.deployed for each in copies)) if copies else frozenset()
        return cls(satellites, holders, nodes, deployed)


Score = Callable[[Sequence[Node], Layout], list[int]]
_Area = tuple[str, ...]


def asks_for(pod: Json, annotation: str) -> bool:
    return text(pod, "metadata", "annotations", annotation).lower() in ("true", "t", "1")


def judge(
    candidates: Sequence[Node],
    satellites: Satellites | None,
    copies: Sequence[Copies] | None,
    *,
    local_only: bool,
    all_provisioned: bool,
) -> dict[str, str]:
    """The rejections, given whichever of LINSTOR's two answers came. A guess never leaves a pod without a node."""
    layout = Layout.of(satellites, copies or [])
    if not all_provisioned:
        layout = replace(layout, deployed=frozenset())
    if satellites is None:
        if not (local_only and copies):
            return {}
        # The view alone does not tell a satellite's address, so a node with a replica may go unrecognised.
        rejected = dict.fromkeys(rejections(candidates, layout, local_only=True), _NO_REPLICA)
        return {} if _leaves_none(rejected, candidates) else rejected
    rejected = rejections(candidates, layout, local_only=local_only)
    if copies is None and all_provisioned and _leaves_none(rejected, candidates):
        # A closed node may have the pod's resources, and may be the only one that its volumes allow.
        everywhere = {found.name for node in candidates if (found := satellites.of(node))}
        return rejections(candidates, replace(layout, deployed=everywhere), local_only=False)
    return rejected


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
    on_top: Counter[str] = Counter()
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


def _leaves_none(rejected: dict[str, str], candidates: Sequence[Node]) -> bool:
    return all(node.name in rejected for node in candidates)
