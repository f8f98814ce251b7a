"""What one pod lacks of its template, apart from what Kubernetes and people take away. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from podconform.audit.pods import losses
from podconform.audit.rewrites import is_rewrite
from podconform.audit.running.managed_fields import creators_fields, was_sent
from podconform.audit.running.templates import DAEMON_SET, STATEFUL_SET, Template
from podconform.core.objects import Json, dig
from podconform.core.pods.changes import Change, Kind
from podconform.core.pods.diff import diff_pods
from podconform.core.pods.ownership import unowned
from podconform.harness.server_defaults import value_at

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
