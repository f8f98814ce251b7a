"""Whether what a webhook adds is complete: by itself, beside what the trigger got, and among like containers."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from podconform import AdmissionResult, Json, dig
from podconform.checks.valid_output.derived import is_new_entry, list_of
from podconform.pods.changes import Change, Kind, changes_to, lacking
from podconform.pods.diff import diff_pods
from podconform.pods.schema import POD, Field, FieldPath, builtin_schema
from podconform.pods.starting import VARIABLE
from podconform.pods.variation import differences
from podconform.pods.workloads import containers_of

_DEBRIS = re.compile(r"<no value>|<nil>|%!\w?\(|\[object Object\]")  # of Go's templates and formats, and JavaScript
_FROM_THE_KUBELET = re.compile(r"_SERVICE_|_PORT")
# By the type that names an object: its kind, and the field with its name.
_NAMING = {
    **dict.fromkeys(("ConfigMapEnvSource", "ConfigMapKeySelector"), ("ConfigMap", "name")),
    **dict.fromkeys(("ConfigMapProjection", "ConfigMapVolumeSource"), ("ConfigMap", "name")),
    **dict.fromkeys(("SecretEnvSource", "SecretKeySelector", "SecretProjection"), ("Secret", "name")),
    "SecretVolumeSource": ("Secret", "secretName"),
    "PersistentVolumeClaimVolumeSource": ("PersistentVolumeClaim", "claimName"),
}
_BESIDE_THE_POINT = (
    *(("spec", name) for name in ("containers", "initContainers", "volumes")),
    *(("metadata", name) for name in ("name", "generateName")),
)


def loose_ends(before: Json, after: Json) -> list[str]:
    """Those that the pod did not bring along."""
    own, found = set(_loose_ends(before)), [*_loose_ends(after), *_filled_too_late(before, after)]
    return [flaw for flaw in dict.fromkeys(found) if flaw not in own]


def _loose_ends(pod: Json) -> Iterator[str]:
    containers = containers_of(pod)
    used = {entry["name"] for c in containers for key in ("volumeMounts", "volumeDevices") for entry in c.get(key, [])}
    used |= {dig(v, "valueFrom", "fileKeyRef", "volumeName") for c in containers for v in c.get("env", [])}
    for volume in dig(pod, "spec", "volumes", default=[]):
        if volume["name"] not in used:
            yield f"no container mounts the volume {volume['name']}"
    for container in containers:
        yield from _unexpanded(container)
    written = json.dumps([pod["spec"], dig(pod, "metadata", "annotations")])
    yield from (f"it writes {text}, where a value was missing" for text in _DEBRIS.findall(written))


def _unexpanded(container: Json) -> Iterator[str]:
    """A kubelet fills in only the variables that come earlier. In a command, `$(date)` may be meant for a shell."""
    variables = container.get("env", [])
    names = [variable["name"] for variable in variables]
    texts = [(variable.get("value", ""), names[:index]) for index, variable in enumerate(variables)]
    texts += [(word, names) for key in ("command", "args") for word in container.get(key, [])]
    for text, known in () if container.get("envFrom") else texts:
        for name in VARIABLE.findall(text):
            if name not in known and (name in names or (name.isupper() and not _FROM_THE_KUBELET.search(name))):
                why = "comes after its use" if name in names else "is not set"
                yield f"$({name}) stays as it is in the container {container['name']}, as the variable {why}"


def _filled_too_late(before: Json, after: Json) -> Iterator[str]:
    own = {container["name"] for container in containers_of(before)}
    empty = {v["name"] for v in dig(after, "spec", "volumes", default=[]) if "emptyDir" in v}
    empty -= {volume["name"] for volume in dig(before, "spec", "volumes", default=[])}
    first: dict[str, str] = {}
    for container in dig(after, "spec", "initContainers", default=[]):
        for volume in sorted(empty & {mount["name"] for mount in container.get("volumeMounts", [])}):
            if first.setdefault(volume, container["name"]) in own and container["name"] not in own:
                yield f"{first[volume]} gets the empty volume {volume}, and starts before {container['name']} fills it"


def shortfall(trigger: AdmissionResult, variant: AdmissionResult) -> list[str]:
    """What the trigger got, and a pod that only has more in its containers, or no name, did not."""
    own = diff_pods(trigger.control, variant.control)
    if not all(change.field_path[:2] in _BESIDE_THE_POINT or _is_addition(change, trigger) for change in own):
        return []
    if any(change.kind == Kind.REMOVED and change.path != "metadata.name" for change in own):
        return []  # that may be what it goes by, or copies
    due = [change for change in trigger.changes if not any(_settles(other, change) for other in own)]
    if not variant.changes:
        # To find a part of its own work is a fair reason to leave a pod.
        return ["it is left as it is"] if due == trigger.changes else []
    got = Counter(_counted_under(change) for change in variant.changes if is_new_entry(change))
    paths = {change.path for change in variant.changes}
    missing = []
    # By their number, as a name may be random. Those that have their name go first, to leave the right ones over.
    for change in sorted(filter(is_new_entry, due), key=lambda change: change.path not in paths):
        got[_counted_under(change)] -= 1
        if got[_counted_under(change)] < 0:
            missing.append(f"it lacks {change.path}")
    return [*missing, *_emptied(trigger, variant, due)]


def _is_addition(change: Change, trigger: AdmissionResult) -> bool:
    return change.field_path[0] == "spec" and any(_settles(change, added) for added in trigger.changes)


def _settles(own: Change, due: Change) -> bool:
    """Whether the pod has that entry or field by itself."""
    if is_new_entry(due):
        is_nameless = due.place.nameless_depth == due.place.entry_depth
        return (own.field_path, own.after) == (due.field_path, due.after) if is_nameless else own.path == due.path
    depth = min(len(own.field_path), len(due.field_path))
    is_container = own.field_path in (("spec", "containers"), ("spec", "initContainers"))
    return own.field_path[:depth] == due.field_path[:depth] and not is_container


def _counted_under(change: Change) -> FieldPath:
    """A sidecar may be of either kind."""
    path = list_of(change)
    return ("spec", "containers") if path == ("spec", "initContainers") else path


def _emptied(trigger: AdmissionResult, variant: AdmissionResult, due: Sequence[Change]) -> Iterator[str]:
    added = tuple(change.path for change in due if change.kind == Kind.ADDED)
    name = dig(trigger.sent, "metadata", "name", default="")
    for change in differences(trigger.stored, variant.stored):
        if not (change.path.startswith(added) and isinstance(change.before, str)):
            continue
        if name in change.before and (change.after or "") == change.before.replace(name, ""):
            yield f"{change.path} is made of the pod's name, which is still empty"
        elif not change.after and (change.kind == Kind.CHANGED or change.path not in added):
            yield f"{change.path} is empty"


def unlike(changes: Sequence[Change], names: Sequence[str]) -> Iterator[str]:
    """For containers that differ only in these names."""
    got = {name: changes_to(f"spec.containers[{name}]", changes) for name in names}
    richest = max(names, key=lambda name: len(got[name]))
    for name in names:
        yield from (f"{name} gets nothing like {change.path}" for change in lacking(got[richest], got[name]))
        for change in got[name]:
            named = [other for other in names if other in json.dumps(change.after)]
            if named and name not in named:
                yield f"{change.path} names {named[0]}"


class Named(NamedTuple):
    kind: str
    name: str
    keys: tuple[str, ...]


def named_objects(value: Any, field: Field = POD) -> set[Named]:
    """Those without which a kubelet starts none of the pod's containers."""
    if isinstance(value, dict) and field.shape == "one" and field.type in _NAMING:
        kind, key = _NAMING[field.type]
        keys = tuple(entry["key"] for entry in [value, *value.get("items", [])] if "key" in entry)
        return set() if value.get("optional") else {Named(kind, value.get(key, ""), keys)}
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return {named for step, child in children for named in named_objects(child, builtin_schema().child(field, step))}
