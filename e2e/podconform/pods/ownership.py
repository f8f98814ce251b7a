"""Which changes a webhook may make, given the JSON pointers that it owns.

A pointer covers all below it, and `*` stands for any one step. What the pod already had must still survive: owning a
list or a map allows adding entries and changing their values, but removing an entry, or anything from one, takes a
pointer that reaches that entry. A last step of `-` allows only adding items. Only a `Reorder` allows
moving existing items. What the API server derives from an owned change is owned too.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

from podconform.common.documents import Location
from podconform.common.errors import CannotTell
from podconform.pods.changes import Change, Kind
from podconform.pods.decoding import amount_of
from podconform.pods.schema import POD, UNKNOWN, Field, builtin_schema

_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"
_PROFILE = ("securityContext", "appArmorProfile")
_ANNOTATIONS = {"RuntimeDefault": "runtime/default", "Unconfined": "unconfined"}
_IN_CONTAINER = re.compile(r"spec\.(?:containers|initContainers|ephemeralContainers)\[([^]]*)\]")

Steps = tuple[str, ...]


class Consequences:
    """Of the changes that a webhook owns. A removal is never among them."""

    def __init__(self, owned: Iterable[Change]) -> None:
        self._owned = owned

    def __contains__(self, change: Change) -> bool:
        if change.kind == Kind.CHANGED:  # the server defaults a pod before the webhooks too, all but these two
            if change.place.location[:3] == ("spec", "resources", "requests"):
                return self._grew_by_containers(change)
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

    def _grew_by_containers(self, change: Change) -> bool:
        """From Kubernetes 1.37 a pod's requests are summed after admission, so those of added containers count."""
        ending = ("resources", "requests", change.place.location[-1])
        added = sum(amount_of(part) or Decimal() for at, part in self._written.items() if at[2:] == ending)
        before, after = amount_of(change.before), amount_of(change.after)
        return before is not None and after is not None and before < after <= before + added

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


class Reorder(str):
    """Among the pointers that a webhook owns, one to a list whose items it may move. It allows nothing else."""


def unowned(changes: Sequence[Change], owns: Sequence[str]) -> list[Change]:
    pointers = [parse_pointer(pointer) for pointer in owns if not isinstance(pointer, Reorder)]
    lists = [parse_pointer(pointer) for pointer in owns if isinstance(pointer, Reorder)]
    is_owned = partial(_is_owned, pointers=pointers, lists=lists)
    others = [change for change in changes if not is_owned(change)]
    derived = Consequences(part for change in changes for part in _parts(change) if is_owned(part))
    return [change for change in others if not all(is_owned(part) or part in derived for part in _parts(change))]


def _parts(change: Change) -> Iterator[Change]:
    """One new object, such as a pod's `resources`, can hold both what a webhook wrote and what follows from it."""
    is_object = isinstance(change.after, dict) and not isinstance(change.place.location[-1], int)
    if change.kind == Kind.ADDED and is_object and change.after:
        yield from (Change(change.place.field(key), Kind.ADDED, None, value) for key, value in change.after.items())
    else:
        yield change


def owned(pointers: Sequence[str], lists: Sequence[str]) -> tuple[str, ...]:
    """What `--allow` and `--allow-reorder` come to. Raises CannotTell for a bad pointer."""
    for pointer in pointers:
        parse_pointer(pointer)
    return (*pointers, *map(reorder, lists))


def reorder(pointer: str) -> Reorder:
    """Raises CannotTell unless the pointer names a list of a pod."""
    steps = parse_pointer(pointer)
    if builtin_schema().along(steps)[-1].shape != "list":
        raise CannotTell(f"{pointer!r} names no list of a pod, such as /spec/containers or /spec/containers/*/env")
    return Reorder(pointer)


def parse_pointer(pointer: str) -> Steps:
    """Raises CannotTell for what is no JSON pointer, or can match nothing in a pod."""
    if not pointer.startswith("/") or re.search("~(?![01])", pointer):
        raise CannotTell(f"{pointer!r} is not a JSON pointer, such as /spec/schedulerName or /metadata/labels/a.io~1b")
    steps = tuple(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])
    if problem := _why_unmatchable(steps):
        raise CannotTell(f"the pointer {pointer!r} can match nothing in a pod: {problem}")
    return steps


def _why_unmatchable(steps: Steps) -> str:
    if "" in steps:
        return "it has an empty step"
    if "-" in steps[:-1]:
        return "`-` can only be the last step"
    if steps[0] not in ("metadata", "spec", "*"):
        return "it must start with /metadata or /spec"
    parents = [POD, *builtin_schema().along(steps)]
    for depth, (step, parent) in enumerate(zip(steps, parents, strict=False)):
        if parent.shape == "list" and not re.fullmatch(r"\*|-|0|[1-9][0-9]*", step):
            return f"{steps[depth - 1]!r} is a list, so the next step is an index, `*` or `-`"
        if parent.shape == "map" and step == "-":
            return f"{steps[depth - 1]!r} is a map, so leave out the `-`"
        if parent.shape == "one" and parent.type not in (*builtin_schema().types, UNKNOWN.type):
            return f"{steps[depth - 1]!r} has nothing below it; write a slash in a key as ~1"
    return ""


def _is_owned(change: Change, pointers: list[Steps], lists: list[Steps]) -> bool:
    place = change.place
    if change.kind == Kind.REORDERED:
        return any(len(steps) == len(place.location) and _covers(steps, place.location) for steps in lists)
    if change.kind == Kind.ADDED:
        return _may_add(place.location, change.after, pointers)
    if change.kind == Kind.CHANGED and not isinstance(change.before, dict | list):
        depth = place.nameless_depth
    elif _holds_entries(change.before, builtin_schema().along(place.location)[-1]):
        depth = len(place.location)
    else:
        depth = place.entry_depth
    return any(len(steps) >= depth and _covers(steps, place.location) for steps in pointers)


def _may_add(location: Location, value: Any, pointers: list[Steps]) -> bool:
    for steps in pointers:
        appends = steps[-1] == "-" and len(steps) == len(location) and isinstance(location[-1], int)
        if _covers(steps[:-1] if appends else steps, location):
            return True
    # To set a field that it owns, a webhook must create the parents that the pod lacks.
    if not value or not isinstance(value, dict | list):
        return False
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return all(_may_add((*location, step), child, pointers) for step, child in children)


def overlaps(pointer: str, change: Change) -> bool:
    """Whether the change is at the pointer, below it, or to something that holds it."""
    location = change.place.location
    return _covers(parse_pointer(pointer)[: len(location)], location)


def _covers(steps: Steps, location: Location) -> bool:
    return len(steps) <= len(location) and all(
        step in ("*", str(actual)) for step, actual in zip(steps, location, strict=False)
    )


def _holds_entries(value: Any, field: Field) -> bool:
    if isinstance(value, dict) and field.shape == "one":
        return any(_holds_entries(child, builtin_schema().child(field, key)) for key, child in value.items())
    return isinstance(value, dict | list)
