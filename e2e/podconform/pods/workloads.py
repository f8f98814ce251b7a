"""Workloads and the other resources that a webhook may ask for, as plain data."""

import copy
import re
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import PurePosixPath

from podconform.common.objects import Json, dig, merge_values, name_of
from podconform.pods.changes import Change, Kind
from podconform.pods.diff import diff_pods

WORKLOAD_KINDS = ("Deployment", "StatefulSet", "DaemonSet")

_SELECTED = "podconform.io/workload"
_TEMPLATE = ("spec", "template")


_IDLE = {"replicas": 0, "minReadySeconds": 7}
_JOB = {"parallelism": 0, "ttlSecondsAfterFinished": 7000}  # not suspended, or parts of its template could change
_NEWER_JOB = {
    "spec": {"completionMode": "Indexed", "completions": 2, "successPolicy": {"rules": [{"succeededCount": 1}]}}
}
_CLAIM = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Mi"}}}


def pod_spec_of(obj: Json) -> Json:
    """Of a pod, or of whatever makes pods. Empty for any other object."""
    if obj["kind"] == "Pod":
        return dict(dig(obj, "spec", default={}))
    return dict(dig(dig(obj, "spec", "jobTemplate", default=obj), "spec", "template", "spec", default={}))


def has_claims(workload: Json) -> bool:
    volumes = pod_spec_of(workload).get("volumes") or []
    claimed = any(volume.keys() & {"persistentVolumeClaim", "ephemeral"} for volume in volumes)
    return claimed or bool(dig(workload, "spec", "volumeClaimTemplates"))


def containers_of(pod: Json) -> list[Json]:
    """In the order in which the kubelet starts them."""
    return [spec for key in ("initContainers", "containers") for spec in dig(pod, "spec", key, default=[])]


def is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def container_statuses(pod: Json) -> list[Json]:
    kinds = ("initContainerStatuses", "containerStatuses")
    return [status for kind in kinds for status in dig(pod, "status", kind, default=[])]


def spec_for_running(workload: Json, running: bool) -> Json:
    """The change of spec that takes a workload's pods away, or brings them back."""
    if workload["kind"] == "DaemonSet":
        return {"template": {"spec": {"nodeSelector": {"podconform.io/nowhere": None if running else "true"}}}}
    return {"replicas": workload["spec"]["replicas"] if running else 0}


def scheduler_alone(workload: Json) -> list[Json]:
    """The workload's containers cut down to kube-scheduler, or none if it has no such container.

    The ports of the others stay declared, so that they are still the pod's own and nothing else listens there.
    """
    containers = workload["spec"]["template"]["spec"]["containers"]
    ports = [port for container in containers for port in container.get("ports", [])]
    return [container | ({"ports": ports} if ports else {}) for container in containers if _is_scheduler(container)][:1]


def _is_scheduler(container: Json) -> bool:
    program = (container.get("command") or [container["image"]])[0]
    return PurePosixPath(program).name.partition("@")[0].partition(":")[0] == "kube-scheduler"


@dataclass(frozen=True, eq=False)
class Resource:
    api_version: str
    kind: str
    plural: str
    fields: Json
    template_at: tuple[str, ...] = ()
    newer: Json | None = None  # fields that old types drop; an old cluster refuses them, so they go in another object

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def with_newer_fields(self) -> "Resource":
        return replace(self, fields=merge_values(self.fields, self.newer or {}))

    def object_for(self, pod: Json) -> Json:
        """It has the pod's name, labels and annotations, which may be what triggers the webhook."""
        keys = ("name", "namespace", "labels", "annotations")
        metadata = {key: value for key, value in pod["metadata"].items() if key in keys}
        obj = {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, **self.fields}
        if not self.template_at:
            return obj
        labels = {_SELECTED: name_of(pod)}
        selector = labels if self.kind == "ReplicationController" else {"matchLabels": labels}
        selecting = {} if self.kind in ("CronJob", "PodTemplate") else {"spec": {"selector": selector}}
        return merge_values(obj, selecting, self.around(self._template_of(pod, labels)))

    def around(self, template: Json) -> Json:
        """The part of an object that holds this template."""
        return reduce(lambda inner, key: {key: inner}, reversed(self.template_at), template)

    def pod_in(self, obj: Json) -> Json:
        template = dig(obj, *self.template_at, default={}) if self.template_at else {}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {}, **template}

    def lost_around_template(self, control: Json, stored: Json) -> list[Change]:
        """A target says what it owns only in a pod, so elsewhere only a loss is damage."""
        inside = self.template_at or None
        lost = (change for change in diff_pods(control, stored) if change.kind == Kind.REMOVED)
        return [change for change in lost if change.place.location[: len(self.template_at)] != inside]

    def _template_of(self, pod: Json, labels: Json) -> Json:
        metadata = {key: value for key, value in pod["metadata"].items() if key not in ("name", "namespace")}
        spec = copy.deepcopy(pod["spec"])
        if self.group == "batch":
            spec["restartPolicy"] = "OnFailure"
        elif self.kind != "PodTemplate":
            spec["restartPolicy"] = "Always"
            spec.pop("activeDeadlineSeconds", None)
        if self.kind == "DaemonSet":  # which has no replicas to set to 0
            spec["nodeSelector"] = {**spec.get("nodeSelector", {}), **labels}
        return {"metadata": merge_values(metadata, {"labels": labels}), "spec": spec}


def in_a_pod(pointer: str) -> str:
    """A pointer that the target owns, which may be written as a webhook for workloads patches it."""
    return type(pointer)(re.sub(r"^(/spec/jobTemplate)?/spec/template(?=/)", "", pointer))


WORKLOADS = (
    Resource("apps/v1", "Deployment", "deployments", {"spec": _IDLE}, _TEMPLATE),
    Resource(
        "apps/v1",
        "StatefulSet",
        "statefulsets",
        {"spec": _IDLE | {"serviceName": "sample", "ordinals": {"start": 7}}},
        _TEMPLATE,
    ),
    Resource("apps/v1", "DaemonSet", "daemonsets", {"spec": {"minReadySeconds": 7}}, _TEMPLATE),
    Resource("apps/v1", "ReplicaSet", "replicasets", {"spec": _IDLE}, _TEMPLATE),
    # Or the API server would label its template with a new uid each time.
    Resource("batch/v1", "Job", "jobs", {"spec": _JOB | {"manualSelector": True}}, _TEMPLATE, _NEWER_JOB),
    Resource(
        "batch/v1",
        "CronJob",
        "cronjobs",
        {"spec": {"schedule": "0 0 1 1 *", "timeZone": "Etc/UTC", "suspend": True, "jobTemplate": {"spec": _JOB}}},
        ("spec", "jobTemplate", *_TEMPLATE),
        {"spec": {"jobTemplate": _NEWER_JOB}},
    ),
    Resource("v1", "ReplicationController", "replicationcontrollers", {"spec": _IDLE}, _TEMPLATE),
    Resource("v1", "PodTemplate", "podtemplates", {}, ("template",)),
)
OTHER_RESOURCES = (
    Resource("v1", "ConfigMap", "configmaps", {"data": {"sample": "sample"}}),
    Resource("v1", "Secret", "secrets", {"stringData": {"sample": "sample"}}),
    Resource("v1", "ServiceAccount", "serviceaccounts", {"automountServiceAccountToken": False}),
    Resource(
        "v1",
        "Service",
        "services",
        {"spec": {"clusterIP": "None", "ports": [{"name": "web", "port": 80}]}},
        newer={"spec": {"trafficDistribution": "PreferClose"}},
    ),
    Resource(
        "v1",
        "PersistentVolumeClaim",
        "persistentvolumeclaims",
        {"spec": _CLAIM},
        newer={"spec": {"volumeAttributesClassName": "sample"}},
    ),
)
