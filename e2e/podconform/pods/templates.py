"""The pods that an object stands for: itself, or those that a controller makes of its templates."""

from collections.abc import Iterator
from typing import Any

from podconform.common.documents import Location
from podconform.common.objects import Json, dig, merge_values
from podconform.pods.schema import SERVER_METADATA
from podconform.pods.workloads import WORKLOADS

_TEMPLATE_AT = {workload.kind: workload.template_at for workload in WORKLOADS}
_NO_TEMPLATES = ("metadata", "status", "openAPIV3Schema")


def templates_in(obj: Any) -> Iterator[tuple[Json, Location]]:
    """A Pod itself, or each map inside another object whose `spec` has a list of `containers`."""
    if not isinstance(obj, dict):
        return
    kind = str(obj.get("kind") or "")
    if kind.lower() == "pod" or (not kind and dig(obj, "spec", "containers") is not None):
        yield obj, ()
    elif is_built_in(obj) and isinstance(dig(obj, *_TEMPLATE_AT[kind], "spec"), dict):
        yield dig(obj, *_TEMPLATE_AT[kind]), _TEMPLATE_AT[kind]  # so that one with no containers is an error
    else:
        yield from _templates_below(obj, ())


def is_built_in(obj: Json) -> bool:
    """Whether it is one of Kubernetes' own workloads. Volcano, for one, has a Job too."""
    group = str(obj.get("apiVersion")).rpartition("/")[0]
    return str(obj.get("kind")) in _TEMPLATE_AT and "." not in group


def _templates_below(value: Any, at: Location) -> Iterator[tuple[Json, Location]]:
    for step, child in value.items() if isinstance(value, dict) else enumerate(value):
        if step in _NO_TEMPLATES or not isinstance(child, dict | list):
            continue
        if isinstance(child, dict) and isinstance(dig(child, "spec", "containers"), list):
            yield child, (*at, step)
        else:
            yield from _templates_below(child, (*at, step))


def made_by(workload: Json, pod: Json) -> Json:
    """With the name, the namespace and the claims that the workload's controller gives it."""
    metadata = {"generateName": f"{dig(workload, 'metadata', 'name') or 'pod'}-"}
    if namespace := dig(workload, "metadata", "namespace"):
        metadata["namespace"] = str(namespace)
    return with_claims(workload, pod | {"metadata": pod["metadata"] | metadata})


def with_claims(workload: Json, pod: Json) -> Json:
    """A StatefulSet's template mounts volumes that only its pods have."""
    templates = dig(workload, "spec", "volumeClaimTemplates")
    names = [dig(claim, "metadata", "name") for claim in templates] if isinstance(templates, list) else []
    if not (claims := [name for name in names if isinstance(name, str)]):
        return pod
    owner = dig(workload, "metadata", "name", default="pod")
    volumes = [volume for volume in dig(pod, "spec", "volumes", default=[]) if volume.get("name") not in claims]
    volumes += [{"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{owner}-0"}} for name in claims]
    return merge_values(pod, {"spec": {"volumes": volumes}})


def is_stored(obj: Json) -> bool:
    return any(dig(obj, "metadata", key) is not None for key in ("uid", "resourceVersion"))


def remove_server_fields(pod: Json) -> None:
    metadata, spec = pod["metadata"], pod["spec"]
    if is_stored(pod):
        # Its node would make scheduling webhooks leave it alone, and the rest is refused on creation.
        for key in ("nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers"):
            spec.pop(key, None)
        dig(metadata, "annotations", default={}).pop("kubernetes.io/config.mirror", None)
        _remove_token_volume(spec)
        for key in (*SERVER_METADATA, "ownerReferences", "finalizers"):
            metadata.pop(key, None)
    metadata.pop("creationTimestamp", None)


def _remove_token_volume(spec: Json) -> None:
    containers = [*spec["containers"], *(spec.get("initContainers") or [])]
    for holder, key in [(spec, "volumes"), *((container, "volumeMounts") for container in containers)]:
        kept = [
            item for item in holder.pop(key, None) or [] if not str(item.get("name")).startswith("kube-api-access-")
        ]
        if kept:
            holder[key] = kept
