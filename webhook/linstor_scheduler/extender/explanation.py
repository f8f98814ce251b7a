"""Why a pod is on its node, in the words of one event. Pure."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from linstor_scheduler.extender.nodes import Node, Satellites
from linstor_scheduler.extender.replicas import Copies, VolumeId
from linstor_scheduler.extender.volumes import PodVolume

MAX_NAMED = 3  # volumes in one list, and better nodes
MAX_FAILURE_LENGTH = 600
LOCALITIES = ("local", "partly-local", "remote", "unknown", "blind")


class Verdicts:
    """What the filter said of each node that it was offered. Names are held as hashes: there may be thousands."""

    def __init__(self, offered: Iterable[str], rejected: Mapping[str, str]) -> None:
        self._by_reason: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        for name in offered:
            self._by_reason[rejected.get(name, "")].append(hash(name))

    @property
    def size(self) -> int:
        return sum(8 * len(hashes) + len(reason) + 200 for reason, hashes in self._by_reason.items())

    def of(self, name: str) -> str | None:
        """The reason for a refusal, "" for a node that was kept, and None for one that was never offered."""
        return next((reason for reason, hashes in self._by_reason.items() if hash(name) in hashes), None)


@dataclass
class Decision:
    """What the extender knew when it was asked about a pod."""

    verdicts: Verdicts
    copies: dict[VolumeId, Copies] = field(default_factory=dict)
    failure: str = ""  # what it had to do without
    locality_off: bool = False
    new: frozenset[str] = frozenset()  # the claims that had no volume yet

    @property
    def size(self) -> int:
        """About the most bytes that it holds."""
        names = len(self.new) + sum(1 + sum(map(len, copies)) for copies in self.copies.values())
        return 2000 + self.verdicts.size + 400 * names


class Explanation(NamedTuple):
    locality: str
    reason: str
    message: str
    warning: bool = False


def blind(node: str, failure: str) -> Explanation:
    message = f"Placed on {node}, which may be far from its data or unable to attach it. No answer from {failure}"
    return Explanation("blind", "PlacedBlind", message, warning=True)


def explain(
    node: str, volumes: Sequence[PodVolume], decision: Decision, satellites: Satellites, nodes: Mapping[str, Node]
) -> Explanation:
    satellite = satellites.of(nodes.get(node) or Node(node))
    here = satellite.name if satellite else node
    known = {it.name: copies for it in volumes if it.id and (copies := decision.copies.get(it.id)) and copies.deployed}
    local = [name for name, copies in known.items() if here in copies.holders]
    remote = [f"{name} ({_whereabouts(copies)})" for name, copies in known.items() if here not in copies.holders]
    strangers = [it.name for it in volumes if it.id in decision.copies and it.name not in known]
    lists = {
        "Local": local,
        "Not local": remote,
        "Not known to LINSTOR": strangers,
        "No volume yet": [it.name for it in volumes if not it.id],
        "LINSTOR did not say where": [it.name for it in volumes if it.id and it.id not in decision.copies],
    }
    sentences = [f"Placed on {node}", *(f"{title}: {_some(names)}" for title, names in lists.items() if names)]
    # A volume that was made since had no say in the choice.
    earlier = [copies for name, copies in known.items() if name not in decision.new]
    if any(here not in copies.holders for copies in earlier):
        sentences += _better_nodes(here, earlier, decision, satellites, nodes) or ["No node held more of its data"]
    if made_elsewhere := [name for name in known if name in decision.new and name not in local]:
        sentences.append(f"Made after the node was chosen: {_some(made_elsewhere)}")
    if local:
        locality = "partly-local" if remote else "local" if len(local) == len(volumes) else "unknown"
    else:
        locality = "remote" if remote else "unknown"
    reason = "UnknownVolume" if strangers else "DataLocality"
    return Explanation(locality, reason, ". ".join(sentences) + ".", warning=bool(strangers))


def _better_nodes(
    here: str, volumes: Sequence[Copies], decision: Decision, satellites: Satellites, nodes: Mapping[str, Node]
) -> list[str]:
    """A sentence for each of the satellites that have more of the pod's data than this one."""
    usable = Counter(name for copies in volumes for name in copies.holders)
    stored = usable + Counter(name for copies in volumes for name in copies.outdated)
    better = [name for name, count in stored.items() if count > usable[here]]
    better = sorted(better, key=lambda name: (-usable[name], name))[:MAX_NAMED]
    node_of = {name: name for name in better if name in nodes}
    if len(node_of) < len(better):  # only then is it worth a look at every node
        node_of = {found.name: node.name for node in nodes.values() if (found := satellites.of(node))}

    def why_not(satellite: str) -> str:
        if satellite not in node_of:
            return "is no Kubernetes node"
        verdict = decision.verdicts.of(node_of[satellite])
        if verdict is None:
            return "was ruled out by kube-scheduler (resources, taints, affinity or the like)"
        if verdict:
            return f"was refused: {verdict}"
        if usable[satellite] <= usable[here]:
            return "has a replica that is not up to date"
        return "was not preferred, as the pod disables hyperconvergence" if decision.locality_off else "scored lower"

    return [f"{node_of.get(satellite, satellite)} {why_not(satellite)}" for satellite in better]


def _whereabouts(copies: Copies) -> str:
    return f"on {_some(sorted(copies.holders))}" if copies.holders else "no replica is up to date"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more
