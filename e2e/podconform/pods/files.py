"""The pods in a user's file, however it was saved."""

import copy
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from podconform.common.documents import Document, Location, read_documents
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig
from podconform.common.redaction import register_object
from podconform.pods.schema import SERVER_METADATA, builtin_schema

_MAX_PODS = 100
_TEMPLATES = (("spec", "template"), ("spec", "jobTemplate", "spec", "template"), ("template",))


def read_pods(path: Path) -> list[Json]:
    """Each Pod and each workload's template, ready to be created. Objects of other kinds are skipped."""
    pods = [
        _checked(pod, path, document, at)
        for document in read_documents(path)
        for pod, at in _pods_in(document.value, (), "")
    ]
    if not pods:
        raise CannotTell(f"{path} holds no Pod, and no workload with a pod template")
    return pods


def named_pods(paths: list[Path]) -> dict[str, Json]:
    """The pods of every `--pod` file, by how a message refers to each."""
    named = {}
    for path in paths:
        pods = read_pods(path)
        for number, pod in enumerate(pods, 1):
            named[f"pod {number} of {path}" if len(pods) > 1 else f"the pod in {path}"] = pod
    if len(named) > _MAX_PODS:
        raise CannotTell(
            f"--pod gave {len(named)} pods, more than the limit of {_MAX_PODS}; one of each variant is enough"
        )
    return named


def file_of(name: str) -> str:
    """For a key of `named_pods`."""
    return re.sub(r"^(pod \d+ of|the pod in) ", "", name)


def _pods_in(value: Any, at: Location, implied_kind: str) -> Iterator[tuple[Json, Location]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _pods_in(item, (*at, index), implied_kind)
    if not isinstance(value, dict):
        return
    kind = str(value.get("kind") or implied_kind)
    if kind.lower() == "pod" or (not kind and dig(value, "spec", "containers") is not None):
        yield value, at
    elif kind.endswith("List"):  # the API server's own lists leave out the kind of their items
        yield from _pods_in(value.get("items"), (*at, "items"), kind.removesuffix("List"))
    else:
        for keys in _TEMPLATES:
            if isinstance(dig(value, *keys, "spec"), dict) and _is_pod_template(kind, dig(value, *keys)):
                yield _named_after(value, dig(value, *keys)), (*at, *keys)


def _is_pod_template(kind: str, template: Json) -> bool:
    """Custom kinds, such as a virtual machine, have templates of other things."""
    workloads = "CronJob DaemonSet Deployment Job PodTemplate ReplicaSet ReplicationController StatefulSet"
    return kind in workloads.split() or "containers" in template["spec"]


def _named_after(workload: Json, template: Json) -> Json:
    metadata = template.get("metadata") or {}
    if not isinstance(metadata, dict):
        return template
    inherited = {"generateName": f"{dig(workload, 'metadata', 'name') or 'pod'}-"}
    if namespace := dig(workload, "metadata", "namespace"):
        inherited["namespace"] = namespace
    return template | {"metadata": metadata | inherited}


def _checked(source: Json, path: Path, document: Document, at: Location) -> Json:
    pod: Json = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {}}
    pod = copy.deepcopy(pod | {key: source[key] for key in ("metadata", "spec") if source.get(key) is not None})
    register_object(pod)  # a webhook or the API server may quote it
    for location, problem in builtin_schema().mismatches(pod):
        where = ".".join(map(str, location))
        raise CannotTell(f"{path}:{document.line_of((*at, *location))}: {where!r} {problem}")
    if not dig(pod, "spec", "containers"):
        raise CannotTell(f"{path}:{document.line_of((*at, 'spec'))}: the pod has no containers")
    for index, container in enumerate(pod["spec"]["containers"]):
        if not container.get("name"):
            line = document.line_of((*at, "spec", "containers", index))
            raise CannotTell(f"{path}:{line}: the container has no name")
    _remove_server_fields(pod)
    return pod


def _remove_server_fields(pod: Json) -> None:
    metadata, spec = pod["metadata"], pod["spec"]
    if "uid" in metadata or "resourceVersion" in metadata:
        # A stored pod. Its node would make scheduling webhooks leave it alone, and the rest is refused on creation.
        for key in ("nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers"):
            spec.pop(key, None)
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
