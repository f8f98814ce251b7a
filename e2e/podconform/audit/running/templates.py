"""Finds the template that a pod was made from: that of its own revision, which need not be the workload's latest."""

from dataclasses import dataclass
from typing import NamedTuple

from podconform.cluster.api import Api, ApiError
from podconform.core.objects import Json, dig, labels_of
from podconform.core.pods.schema import builtin_schema

STATEFUL_SET, DAEMON_SET = "apps/v1/StatefulSet", "apps/v1/DaemonSet"
_REPLICA_SET, _JOB = "apps/v1/ReplicaSet", "batch/v1/Job"
_BUILT_IN = (STATEFUL_SET, DAEMON_SET, _REPLICA_SET, _JOB, "v1/ReplicationController")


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
