"""Deployments, StatefulSets, DaemonSets and their pods, as plain data."""

from pathlib import PurePosixPath

from podconform.core.objects import Json, dig

WORKLOAD_KINDS = ("Deployment", "StatefulSet", "DaemonSet")


def pod_spec_of(obj: Json) -> Json:
    """Of a pod, or of whatever makes pods. Empty for any other object."""
    if obj["kind"] == "Pod":
        return dict(dig(obj, "spec", default={}))
    return dict(dig(dig(obj, "spec", "jobTemplate", default=obj), "spec", "template", "spec", default={}))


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
