"""Compares a stored pod with its template, and with what its `managedFields` say that its creator sent.

The API server writes those before it calls any webhook, and strikes out a field when a later request removes or
changes it. So a field that is listed for the creator, and that the pod lacks, was taken by admission.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from podconform.audit.damage import NETWORK_HANDLERS, is_rewrite
from podconform.audit.pods import losses
from podconform.common.documents import Location
from podconform.common.objects import Json, dig, labels_of
from podconform.engine.sweep import value_at
from podconform.kube.api import Api, ApiError
from podconform.pods.changes import Change, Kind, Place
from podconform.pods.diff import diff_pods
from podconform.pods.gates import switched_on_in
from podconform.pods.ownership import unowned
from podconform.pods.schema import POD, Field, builtin_schema

STATEFUL_SET, DAEMON_SET = "apps/v1/StatefulSet", "apps/v1/DaemonSet"
_REPLICA_SET, _JOB = "apps/v1/ReplicaSet", "batch/v1/Job"
_BUILT_IN = (STATEFUL_SET, DAEMON_SET, _REPLICA_SET, _JOB, "v1/ReplicationController")

_RESIZABLE = re.compile(r"spec\.(resources|\w+\[[^]]*\]\.(resources|resizePolicy))")
_ORDER_MATTERS = ("initContainers", "env", "envFrom", "command", "args")
# The server puts these in the place of a lost field. Asking it, as the dry runs do, would be no read.
_DEFAULTS: Json = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "imagePullPolicy": "IfNotPresent",  # not `Always`, which the AlwaysPullImages plugin sets too
    "pullPolicy": "IfNotPresent",
    "protocol": "TCP",
    "scheme": "HTTP",
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
    "defaultMode": 0o644,
    "volumeMode": "Filesystem",
}


class Source(NamedTuple):
    """What the pods of one template have in common."""

    namespace: str
    kind: str
    name: str
    uid: str
    revision: str

    @property
    def title(self) -> str:
        return f"{self.kind.rpartition('/')[2]} {self.namespace}/{self.name}"


@dataclass(frozen=True)
class Template:
    workload: str  # the one that people know: the Deployment of a ReplicaSet, the CronJob of a Job
    kind: str  # of the pod's own controller
    pod: Json
    # The pods created from this time on came from exactly this template. None if it may have been edited.
    unchanged_since: str | None
    claims: frozenset[str] = frozenset()  # a StatefulSet puts these in the place of volumes of the same name


@dataclass(frozen=True)
class NoTemplate:
    reason: str  # completes "pods ..."
    is_expected: bool = True  # False when there is a template, and we could not get it


def source_of(pod: Json) -> Source | None:
    if not (owner := _controller_of(pod)):
        return None
    kind, revision = f"{owner['apiVersion']}/{owner['kind']}", labels_of(pod).get("controller-revision-hash", "")
    return Source(pod["metadata"]["namespace"], kind, owner["name"], owner["uid"], revision)


def read_template(api: Api, source: Source | None) -> Template | NoTemplate:
    """Raises ApiError only when the server does not answer."""
    if source is None or source.kind == "v1/Node":
        return NoTemplate("have no controller, and so no template")
    try:
        owner = api.find(source.kind, source.name, source.namespace)
        if owner is None or owner["metadata"]["uid"] != source.uid:
            return NoTemplate("have outlived their controller")
        return _template_of(source, owner, _of_revision(api, source))
    except ApiError as error:
        if not error.status:
            raise
        if source.kind not in _BUILT_IN:
            return NoTemplate(f"belong to a {source.kind} that cannot be read")
        return NoTemplate(f"have a template that cannot be read: {error}", is_expected=False)


def _of_revision(api: Api, source: Source) -> Json | None:
    if source.kind not in (STATEFUL_SET, DAEMON_SET) or not source.revision:
        return None
    name = source.revision if source.kind == STATEFUL_SET else f"{source.name}-{source.revision}"
    return _pod_of(dig(api.find("apps/v1/ControllerRevision", name, source.namespace), "data", "spec", "template"))


def _template_of(source: Source, owner: Json, revision: Json | None) -> Template | NoTemplate:
    pod, parent = revision or _pod_of(dig(owner, "spec", "template")), _controller_of(owner)
    if not pod:
        return NoTemplate(f"belong to a {source.kind}, which has no pod template", source.kind not in _BUILT_IN)
    since = None
    if revision or (source.kind == _REPLICA_SET and parent):  # a Deployment makes a new one for each template
        since = ""
    elif source.kind in _BUILT_IN and owner["metadata"].get("generation", 1) == 1:
        since = owner["metadata"].get("creationTimestamp", "")  # an older pod was adopted
    is_part = parent and source.kind in (_REPLICA_SET, _JOB)
    workload = f"{parent['kind']} {source.namespace}/{parent['name']}" if parent and is_part else source.title
    claims = [dig(claim, "metadata", "name") for claim in dig(owner, "spec", "volumeClaimTemplates", default=[])]
    return Template(workload, source.kind, pod, since, frozenset(claims))


def _pod_of(template: object) -> Json | None:
    """Controllers copy no other metadata, apart from finalizers, which are there to be removed."""
    metadata = {key: dig(template, "metadata", key) for key in ("labels", "annotations")}
    pod = {"metadata": metadata, "spec": dig(template, "spec")}
    return pod if dig(pod, "spec", "containers") and not any(builtin_schema().mismatches(pod)) else None


def _controller_of(obj: Json) -> Json | None:
    return next((ref for ref in dig(obj, "metadata", "ownerReferences", default=[]) if ref.get("controller")), None)


def creators_fields(pod: Json) -> Json | None:
    entries = [entry for entry in dig(pod, "metadata", "managedFields", default=[]) if not entry.get("subresource")]
    for entry in sorted(entries, key=lambda entry: entry.get("time") or ""):
        containers = dig(entry, "fieldsV1", "f:spec", "f:containers", default={})
        if any("f:name" in container for container in containers.values()):
            return dict(entry["fieldsV1"])
    return None


def was_sent(fields: Json | None, template: Json, location: Location) -> bool | None:
    """`location` is a place in the template. None when the record does not say, as within an atomic list."""
    value: Any = template
    for step in location:
        if not fields:
            return None
        value = value[step]
        if isinstance(step, str):
            fields = fields.get(f"f:{step}")
        else:
            fields = next((inner for key, inner in fields.items() if _is_key_of(key, value)), None)
        if fields is None:
            return False
    return True


def _is_key_of(key: str, item: Any) -> bool:
    if not (key.startswith("k:") and isinstance(item, dict)):
        return False
    return all(item.get(name, value) == value for name, value in json.loads(key[2:]).items())


@dataclass
class Comparison:
    lost: list[Change] = field(default_factory=list)
    unsure: list[Change] = field(default_factory=list)  # lost, or not yet in the template when the pod was made


def compare(template: Template, pod: Json, owns: Sequence[str] = ()) -> Comparison:
    expected = template.pod
    actual = {"metadata": {key: pod["metadata"].get(key) for key in expected["metadata"]}, "spec": pod["spec"]}
    changes, fields = diff_pods(expected, actual), creators_fields(pod)
    since = template.unchanged_since
    is_exact = since is not None and dig(pod, "metadata", "creationTimestamp", default="") >= since
    comparison = Comparison()
    for change in unowned(losses(changes, lambda change: _is_default(change, expected)), owns):
        if _is_by_kubernetes(change, template, pod) or is_rewrite(change, changes, expected, actual, expected):
            continue
        if change.kind == Kind.REORDERED and change.field_path[-1] not in _ORDER_MATTERS:
            continue
        sent = was_sent(fields, expected, change.place.location)
        if _was_edited(change, sent, is_recorded=fields is not None):
            continue
        if is_exact or (sent and change.kind == Kind.REMOVED):
            comparison.lost.append(change)
        elif sent is not False:
            comparison.unsure.append(change)
    return comparison


def compare_with_record(fields: Json, pod: Json, minor: int, owns: Sequence[str] = ()) -> Comparison:
    """For a pod with no template. `fields` has no values, so only what is gone shows.

    The record is older than the API server's own pruning too, so a field whose gate may be off is no proof.
    """
    comparison, gone = Comparison(), list(_gone(fields, pod, POD, Place()))
    gated = [change for change in gone if _may_be_gated_off(change, minor)]
    for change in unowned(gone, owns):
        takes_its_mounts = change.field_path[-1] == "volumeMounts" and gated
        if change in gated or takes_its_mounts:
            comparison.unsure.append(change)
        elif not _is_redirected(change, pod):
            comparison.lost.append(change)
    return comparison


def _gone(fields: Json, value: Any, field: Field, place: Place) -> Iterator[Change]:
    for key, inner in fields.items():
        if key.startswith("f:") and isinstance(value, dict):
            found, child = value.get(key[2:]), builtin_schema().child(field, key[2:])
            at = place.map_key(key[2:]) if field.shape == "map" else place.field(key[2:])
        elif key.startswith("k:") and isinstance(value, list):
            index = next((n for n, item in enumerate(value) if _is_key_of(key, item)), len(value))
            found, child = value[index] if index < len(value) else None, field.item
            at = place.item(index, str(json.loads(key[2:]).get(field.merge_key, "")))
        else:
            continue
        if found is not None:
            yield from _gone(inner, found, child, at)
        elif child.shape == "list" and inner:
            yield from _gone(inner, [], child, at)
        elif at.location[1:2] != ("schedulingGates",):  # they are there to be removed
            yield Change(at, Kind.REMOVED, [name[2:] for name in inner if name.startswith("f:")] or "(sent)", None)


def _may_be_gated_off(change: Change, minor: int) -> bool:
    if change.field_path == ("spec", "volumes", "image"):  # a closed gate takes the whole volume
        return False
    inner = [(*change.field_path, name) for name in change.before if isinstance(change.before, list)]
    return any(switched_on_in(path) > minor for path in (change.field_path, *inner))


def _is_redirected(change: Change, pod: Json) -> bool:
    """A mesh gives a probe another handler, and the pod still has that."""
    return any(step in NETWORK_HANDLERS for step in change.place.location[-1:]) and "httpGet" in (
        value_at(pod, change.place.location[:-1]) or {}
    )


def _was_edited(change: Change, sent: bool | None, *, is_recorded: bool) -> bool:
    """By a later request, which may remove labels, annotations and gates, and change resources."""
    if change.field_path[:2] == ("spec", "schedulingGates"):  # they are there to be removed
        return not sent
    resized = change.kind == Kind.CHANGED and bool(_RESIZABLE.match(change.path))
    return is_recorded and not sent and (resized or change.field_path[0] == "metadata")


def _is_default(change: Change, template: Json) -> bool:
    *parent, holder, name = change.place.location
    if holder == "requests":  # a pod with none gets its limits
        return bool(value_at(template, (*parent, "limits", name)) == change.after)
    return holder not in ("labels", "annotations", "volumeAttributes") and _DEFAULTS.get(str(name)) == change.after


def _is_by_kubernetes(change: Change, template: Template, pod: Json) -> bool:
    location = change.place.location
    if location[1] == "tolerations":
        may_be_widened = len(location) == 3 or template.kind == DAEMON_SET or "runtimeClassName" in pod["spec"]
        return len(location) > 2 and may_be_widened and _is_tolerated(value_at(template.pod, location[:3]), pod)
    if template.kind == STATEFUL_SET and location[1] == "volumes":
        return len(location) > 2 and value_at(template.pod, location[:3])["name"] in template.claims
    if template.kind == STATEFUL_SET:
        return location[1] == "subdomain"  # its `serviceName`, which may be empty
    # A DaemonSet chooses the node itself, and puts its name in the place of the required terms.
    required = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return template.kind == DAEMON_SET and location[1:4] == required


def _is_tolerated(wanted: Json, pod: Json) -> bool:
    """Admission plugins drop a toleration that a wider one covers, and a DaemonSet makes some last for ever."""
    return any(
        dig(held, "effect") in (None, wanted.get("effect"))
        and dig(held, "key") in (None, wanted.get("key"))
        and (held.get("operator") == "Exists" or held.get("value") == wanted.get("value"))
        and held.get("tolerationSeconds", inf) >= wanted.get("tolerationSeconds", inf)
        for held in dig(pod, "spec", "tolerations", default=[])
    )
