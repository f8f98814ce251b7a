"""Kubernetes nodes, LINSTOR's satellites, and which is which."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from linstor_scheduler.raw import Json, field, items, text

PLACE_LABELS = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone", "linstor/rack")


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

    @classmethod
    def parse(cls, node: Json) -> "Satellite":
        addresses = tuple(text(interface, "address").lower() for interface in items(node, "net_interfaces"))
        return cls(text(node, "name").lower(), text(node, "connection_status") or "UNKNOWN", addresses)

    @property
    def online(self) -> bool:
        return self.status == "ONLINE"


class Satellites:
    """Finds a node's satellite in constant time: by name, then by name with a domain on one side, then by address."""

    def __init__(self, satellites: Iterable[Satellite]) -> None:
        self._by_name = {satellite.name: satellite for satellite in satellites}

    @cached_property
    def _by_short_name(self) -> dict[str, Satellite | None]:
        return _unambiguous((short, each) for each in self._by_name.values() for short in _without_domain(each.name))

    @cached_property
    def _by_address(self) -> dict[str, Satellite | None]:
        return _unambiguous((address, each) for each in self._by_name.values() for address in each.addresses)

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


def _without_domain(name: str) -> list[str]:
    """`a.b.c` gives `a.b` and `a`."""
    shorter = []
    while name := name.rpartition(".")[0]:
        shorter.append(name)
    return shorter


def _unambiguous(pairs: Iterable[tuple[str, Satellite]]) -> dict[str, Satellite | None]:
    index: dict[str, Satellite | None] = {}
    for key, satellite in pairs:
        index[key] = satellite if index.get(key, satellite) is satellite else None
    return index
