"""Where a pod may go, and where it should. Pure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from linstor_scheduler.extender.nodes import Node, Satellites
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
    online = {}
    for node in (*layout.nodes, *candidates):
        if (satellite := layout.satellites.of(node)) and satellite.online:
            online[node.name] = satellite.name
    node_of = {online[node.name]: node for node in (*layout.nodes, *candidates) if node.name in online}
    points = [0] * len(candidates)
    for holders in layout.holders:
        nearby = [node_of[holder] for holder in holders if holder in node_of]
        for index, node in enumerate(candidates):
            if node.name in online:
                local = online[node.name] in holders
                points[index] += REPLICA_POINTS if local else max((_closeness(node, it) for it in nearby), default=0)
    best = max(points, default=0) or 1
    return [MAX_SCORE * earned // best for earned in points]


def _closeness(one: Node, other: Node) -> int:
    """Names repeat: rack 1 of one zone is not rack 1 of another."""
    if one.region != other.region:
        return 0
    if one.zone == other.zone:
        if one.rack and one.rack == other.rack:
            return RACK_POINTS
        if one.zone:
            return ZONE_POINTS
    return REGION_POINTS if one.region else 0
