"""Which changes to a pod of the sweep are losses. The API server is asked for its defaults."""

import re
from collections.abc import Sequence
from functools import partial

from podconform.audit.pods import losses
from podconform.common.objects import Json, dig
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import Sender
from podconform.engine.sweep import default_at, value_at
from podconform.pods.changes import Change, Kind
from podconform.pods.defaults import SPEC_DEFAULTS
from podconform.pods.ownership import unowned

_CONTAINERS = ("containers", "initContainers")
NETWORK_HANDLERS = ("httpGet", "tcpSocket", "grpc")


def is_rewrite(change: Change, changes: Sequence[Change], before: Json, after: Json, written: Json) -> bool:
    """`changes` are all those between the two pods. `written` is what a person wrote of `before`.

    A webhook moves on purpose only what it knows by name, so never an item that we generated.
    """
    location = change.place.location
    if location in (("spec", "priority"), ("spec", "preemptionPolicy")):  # they follow from the class
        return dig(after, "spec", "priorityClassName") not in (None, dig(before, "spec", "priorityClassName"))
    if len(location) < 2 or (kind := str(location[1])) not in _CONTAINERS:
        return False
    if len(location) == 2:
        return change.kind == Kind.REORDERED and _starts_sidecar_first(change, kind, written)
    if len(location) == 3:
        return False
    old = value_at(before, location[:3])
    new = _named(dig(after, "spec", kind), old["name"])
    if location[3] in ("command", "args"):
        return _is_wrapped(old, new)
    if location[3:] == ("env",) and change.kind == Kind.REORDERED:
        return _sets_variable_later(change, new["env"], _named(dig(written, "spec", kind), old["name"]))
    return _is_redirected(change, changes)


def _named(items: list[Json] | None, name: str) -> Json:
    return next((item for item in items or [] if item.get("name") == name), {})


def _only_moved(change: Change, name: str) -> bool:
    return [other for other in change.before if other != name] == [other for other in change.after if other != name]


def _starts_sidecar_first(change: Change, kind: str, written: Json) -> bool:
    """One container went to the front. An init container that runs to its end may need those before it."""
    first = _named(dig(written, "spec", kind), change.after[0])
    may_move = bool(first) and (kind == "containers" or first.get("restartPolicy") == "Always")
    return may_move and _only_moved(change, change.after[0])


def _sets_variable_later(change: Change, variables: list[Json], written: Json) -> bool:
    """One variable moved down, and past none that refers to it."""
    was, now = change.before, change.after
    moved = next((old for old, new in zip(was, now, strict=True) if old != new), "")
    if not (_named(written.get("env"), moved) and _only_moved(change, moved)):
        return False
    passed = now[was.index(moved) : now.index(moved)]
    return not any(f"$({moved})" in (_named(variables, name).get("value") or "") for name in passed)


def _is_wrapped(old: Json, new: Json) -> bool:
    """The whole command line is still there, in order, behind a program of the webhook's."""
    was, now = _words(old), _words(new)
    rest = iter(now[1:])
    return bool(new.get("command")) and all(word in rest for word in was)


def _words(container: Json) -> list[str]:
    line = [*(container.get("command") or []), *(container.get("args") or [])]
    return re.findall(r"""[^\s'";]+""", " ".join(line))  # a wrapper may quote them for a shell


def _is_redirected(change: Change, changes: Sequence[Change]) -> bool:
    """A probe or hook that calls a port now calls another, or has another handler. The server has no default one."""
    location = change.place.location
    depth = next((depth for depth, step in enumerate(location) if step in NETWORK_HANDLERS), None)
    if depth is None:
        return False
    holder, handler = location[:depth], location[depth]
    wanted = {(Kind.CHANGED, (*holder, handler, "port"))}
    wanted |= {(Kind.ADDED, (*holder, other)) for other in (*NETWORK_HANDLERS, "exec") if other != handler}
    return any((other.kind, other.place.location) in wanted for other in changes)


class LossFinder:
    def __init__(self, owns: Sequence[str] = ()) -> None:
        self._owns = owns
        self._defaults: dict[tuple[str, ...], object] = {}
        self.rewritten: set[str] = set()  # the paths of the changes that were taken for deliberate
        self.allowed: set[str] = set()  # and of the losses that `owns` excused

    def losses(self, sender: Sender, result: AdmissionResult, base: Json, *, direct: bool = False) -> list[Change]:
        """`base` is the pod without generated fields. After a `direct` call no API server puts defaults back."""
        found, changes, is_default = [], result.changes, partial(self._is_default, sender, result.control)
        for change in losses(changes, lambda change: is_default(change, change.after)):
            if direct and change.kind == Kind.REMOVED and is_default(change, change.before):
                continue
            if is_rewrite(change, changes, result.control, result.stored, base):
                self.rewritten.add(change.path)
            elif unowned([change], self._owns):
                found.append(change)
            else:
                self.allowed.add(change.path)
        return found

    def _is_default(self, sender: Sender, control: Json, change: Change, value: object) -> bool:
        location = change.place.location
        if location[-2:-1] == ("requests",):  # a pod with none gets its limits, and a template does not
            return bool(value_at(control, (*location[:-2], "limits", location[-1])) == value)
        if len(location) == 2 and SPEC_DEFAULTS.get(str(location[1])) == value:
            return True
        key = (*change.field_path, repr(value))
        if key not in self._defaults:
            self._defaults[key] = default_at(sender, control, location)
        return bool(self._defaults[key] == value)
