"""Kubernetes nodes, LINSTOR's satellites, and which is which."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from linstor_scheduler.raw import Json, field, items, text

PLACE_LABELS = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone", "linstor/rack")
MAX_NAME_LENGTH = 255  # LINSTOR's limit for a node; Kubernetes' is 253
MAX_HOST_LABELS = 4  # of a name without its domain, which may itself be an IPv4 address
MAX_ADDRESSES = 16  # of one satellite
# LINSTOR places no new resource on a node with one of these. An evicted node has DELETE too.
CLOSING_FLAGS = ("EVICTED", "DELETE", "EVACUATE")


class Place(NamedTuple):
    region: str = ""
    zone: str = ""
    rack: str = ""


class Node(NamedTuple):
    name: str
    hostname: str = ""
    addresses: tuple[str, ...] = ()
    place: Place = Place()

    @classmethod
    def parse(cls, node: Json) -> "Node":
        labels = field(node, "metadata", "labels")
        addresses = {(text(entry, "type"), text(entry, "address")) for entry in items(node, "status", "addresses")}
        return cls(
            name=text(node, "metadata", "name"),
            hostname=min((address for kind, address in addresses if kind == "Hostname"), default=""),
            addresses=tuple(sorted(address for kind, address in addresses if kind in ("InternalIP", "ExternalIP"))),
            place=Place(*(text(labels, label) for label in PLACE_LABELS)),
        )


class Satellite(NamedTuple):
    name: str  # in lower case, since LINSTOR's names ignore case
    status: str
    addresses: tuple[str, ...] = ()
    closed_by: str = ""  # the flag that keeps new resources off it

    @classmethod
    def parse(cls, node: Json) -> "Satellite":
        interfaces = items(node, "net_interfaces")[:MAX_ADDRESSES]
        addresses = tuple(linstor_name(interface, "address") for interface in interfaces)
        status = text(node, "connection_status")[:MAX_NAME_LENGTH] or "UNKNOWN"
        closed_by = next((flag for flag in CLOSING_FLAGS if flag in items(node, "flags")), "")
        return cls(linstor_name(node, "name"), status, addresses, closed_by)

    @property
    def online(self) -> bool:
        return self.status == "ONLINE"


class Satellites:
    """Finds a node's satellite in constant time: by name, then by name with a domain on one side, then by address."""

    def __init__(self, satellites: Iterable[Satellite]) -> None:
        self._by_name = {satellite.name: satellite for satellite in satellites}

    @classmethod
    def parse(cls, nodes: Iterable[Json]) -> "Satellites":
        return cls(map(Satellite.parse, nodes))

    def __iter__(self) -> Iterator[Satellite]:
        return iter(self._by_name.values())

    @cached_property
    def fingerprint(self) -> int:
        """Changes when any satellite does."""
        return hash(frozenset(self._by_name.values()))

    @cached_property
    def _by_short_name(self) -> dict[str, Satellite | None]:
        return _unambiguous((short, each) for each in self._by_name.values() for short in _without_domain(each.name))

    @cached_property
    def _by_address(self) -> dict[str, Satellite | None]:
        return _unambiguous((address, each) for each in self._by_name.values() for address in each.addresses)

    def any_closed(self, nodes: Iterable[Node]) -> bool:
        """Whether one of these nodes is online but takes no new resource."""
        closed = {each for each in self._by_name.values() if each.closed_by and each.online}
        return bool(closed) and not closed.isdisjoint(map(self.of, nodes))

    def of(self, node: Node) -> Satellite | None:
        if exact := self._by_name.get(node.name):
            return exact
        names = [name.lower() for name in (node.name, node.hostname) if name]
        for index, keys in (
            (self._by_name, names),
            (self._by_name, [short for name in names for short in _without_domain(name)]),
            (self._by_short_name, names),
            (self._by_address, node.addresses),
        ):
            for key in keys:
                if found := index.get(key):
                    return found
        return None


def linstor_name(entry: object, key: str) -> str:
    """In lower case, since LINSTOR's names ignore case."""
    return text(entry, key)[:MAX_NAME_LENGTH].lower()


def _without_domain(name: str) -> list[str]:
    """`a.b.c` gives `a.b` and `a`."""
    labels = name[:MAX_NAME_LENGTH].split(".")
    return [".".join(labels[:count]) for count in range(min(len(labels) - 1, MAX_HOST_LABELS), 0, -1)]


def _unambiguous(pairs: Iterable[tuple[str, Satellite]]) -> dict[str, Satellite | None]:
    index: dict[str, Satellite | None] = {}
    for key, satellite in pairs:
        index[key] = satellite if index.get(key, satellite) is satellite else None
    return index
