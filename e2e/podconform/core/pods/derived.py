"""What the API server writes into a pod after the webhooks, because of what one of them wrote."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from typing import Any

from podconform.core.documents import Location
from podconform.core.pods.changes import Change, Kind
from podconform.core.pods.quantities import amount_of

_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"
_PROFILE = ("securityContext", "appArmorProfile")
_ANNOTATIONS = {"RuntimeDefault": "runtime/default", "Unconfined": "unconfined"}
_IN_CONTAINER = re.compile(r"spec\.(?:containers|initContainers|ephemeralContainers)\[([^]]*)\]")


class Consequences:
    """Of the changes that a webhook owns. A removal is never among them."""

    def __init__(self, owned: Iterable[Change]) -> None:
        self._owned = owned

    def __contains__(self, change: Change) -> bool:
        if change.kind == Kind.CHANGED:  # the server defaults a pod before the webhooks too, all but its annotations
            return change.place.location[0] == "metadata" and self._follows(change.place.location, change.after)
        return change.kind == Kind.ADDED and all(self._follows(at, value) for at, value in _values(change))

    @cached_property
    def _written(self) -> dict[Location, Any]:
        writes = (change for change in self._owned if change.kind in (Kind.ADDED, Kind.CHANGED))
        return {at: value for change in writes for at, value in _values(change) if _may_matter(at)}

    def _follows(self, at: Location, value: Any) -> bool:
        match at:
            case ("metadata", "annotations", str(key)) if key.startswith(_APPARMOR):  # Kubernetes 1.30 to 1.33
                container = ("container", key.removeprefix(_APPARMOR))
                is_its_own = (*container, "name") in self._written  # and it may inherit the pod's profile
                return is_its_own or value == (self._annotation_for(container) or self._annotation_for(("spec",)))
            case ("container", name, "securityContext", "appArmorProfile", str(key)):
                annotation = self._written.get(("metadata", "annotations", f"{_APPARMOR}{name}"))
                return bool(value == _profile_for(str(annotation)).get(key))
            case ("container", _, "ports", _, "hostPort"):  # validation holds it equal to the container's port
                return self._written.get(("spec", "hostNetwork")) is True
            case (*parent, "resources", "requests", resource) if (amount := amount_of(value)) is not None:
                limit = amount_of(self._written.get((*parent, "resources", "limits", resource)))
                return amount == limit or (parent == ["spec"] and self._containers_request(resource, amount))
        return False

    def _containers_request(self, resource: str | int, amount: Decimal) -> bool:
        """A pod with limits requests what its containers do: their sum, or the most of any init container."""
        ending = ("resources", "requests", resource)
        parts = [amount_of(part) or Decimal() for at, part in self._written.items() if at[2:] == ending]
        return bool(parts) and max(parts) <= amount <= sum(parts)

    def _annotation_for(self, parent: Location) -> str | None:
        name = self._written.get((*parent, *_PROFILE, "localhostProfile"))
        return f"localhost/{name}" if name else _ANNOTATIONS.get(str(self._written.get((*parent, *_PROFILE, "type"))))


def _profile_for(annotation: str) -> dict[str, str]:
    if annotation.startswith("localhost/"):
        return {"type": "Localhost", "localhostProfile": annotation.removeprefix("localhost/")}
    return next(({"type": kind} for kind, text in _ANNOTATIONS.items() if text == annotation), {})


def _may_matter(at: Location) -> bool:
    return at[0] != "spec" or at[1:2] in (("securityContext",), ("resources",), ("hostNetwork",))


def _values(change: Change) -> Iterator[tuple[Location, Any]]:
    """A container goes by its name, as its index moves when another is put before it."""
    at = change.place.location
    if container := _IN_CONTAINER.match(change.path):
        at = ("container", container[1], *at[3:])
    return _scalars(at, change.after)


def _scalars(at: Location, value: Any) -> Iterator[tuple[Location, Any]]:
    if value and isinstance(value, dict):
        for key, child in value.items():
            yield from _scalars((*at, key), child)
    else:
        yield at, value
