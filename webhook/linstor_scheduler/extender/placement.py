"""Where a pod may go, and where it should. Pure."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from linstor_scheduler.extender.nodes import Node, Place, Satellites
from linstor_scheduler.raw import Json, text

LOCAL_ONLY = "stork.libopenstorage.org/preferLocalNodeOnly"
NO_LOCALITY = "stork.libopenstorage.org/disableHyperconvergence"

REPLICA_POINTS, RACK_POINTS, ZONE_POINTS, REGION_POINTS = 100, 50, 25, 10
MAX_SCORE = 10


@dataclass(frozen=True)
class Layout:
    """What is known about one pod's data."""

    satellites: Satellites
    holders: Sequence[set[str]]  # for each volume, the satellites with an up-to-date replica
    nodes: Sequence[Node]  # the whole cluster, since data may sit on a node that the pod cannot use


Score = Callable[[Sequence[Node], Layout], list[int]]


def asks_for(pod: Json, annotation: str) -> bool:
    return text(pod, "metadata", "annotations", annotation).lower() in ("true", "t", "1")


def rejections(candidates: Sequence[Node], layout: Layout, *, local_only: bool) -> dict[str, str]:
    """The nodes that cannot take the pod, each with its reason."""
    reasons = {}
    for node in candidates:
        satellite = layout.satellites.of(node)
        if satellite is None:
            reasons[node.name] = "node(s) are not known to LINSTOR"
        elif not satellite.online:
            reasons[node.name] = f"node(s) are {satellite.status} in LINSTOR"
        elif local_only and not all(satellite.name in holders for holders in layout.holders):
            reasons[node.name] = "node(s) lack an up-to-date replica of a LINSTOR volume"
    return reasons


def score(candidates: Sequence[Node], layout: Layout) -> list[int]:
    """A score from 0 to 10 for each candidate. Rounding down leaves 10 to the best nodes alone."""
    nodes = {node.name: node for node in (*layout.nodes, *candidates)}
    online = {
        name: found.name for name, node in nodes.items() if (found := layout.satellites.of(node)) and found.online
    }
    place_of = {satellite: nodes[name].place for name, satellite in online.items()}
    places = {node.place for node in nodes.values()}

    # Every node earns what its place earns, and one with a replica the difference on top. Places are few.
    by_place: dict[Place, int] = defaultdict(int)
    on_top: dict[str, int] = defaultdict(int)
    for holders in layout.holders:
        reachable = {holder: place_of[holder] for holder in holders if holder in place_of}
        earned = {place: max((_closeness(place, it) for it in reachable.values()), default=0) for place in places}
        for place in places:
            by_place[place] += earned[place]
        for holder, place in reachable.items():
            on_top[holder] += REPLICA_POINTS - earned[place]

    points = [by_place[node.place] + on_top[online[node.name]] if node.name in online else 0 for node in candidates]
    best = max(points, default=0) or 1
    return [MAX_SCORE * each // best for each in points]


def _closeness(one: Place, other: Place) -> int:
    """Names repeat: rack 1 of one zone is not rack 1 of another."""
    if one.region != other.region:
        return 0
    if one.zone == other.zone:
        if one.rack and one.rack == other.rack:
            return RACK_POINTS
        if one.zone:
            return ZONE_POINTS
    return REGION_POINTS if one.region else 0
