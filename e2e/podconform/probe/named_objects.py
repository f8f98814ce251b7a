"""Objects that a pod names, and that an API server must have before it admits the pod."""

from collections.abc import Iterator

from podconform.core.objects import Json


def objects_named_by(spec: Json) -> Iterator[Json]:
    """Each agrees with the pod, as the API server refuses a priority or an overhead that differs from its class's."""
    if (name := spec.get("priorityClassName")) and not name.startswith("system-"):
        settings = {"value": spec.get("priority") or 0, "preemptionPolicy": spec.get("preemptionPolicy")}
        yield _object("scheduling.k8s.io/v1", "PriorityClass", name) | settings
    if name := spec.get("runtimeClassName"):
        overhead = {"overhead": {"podFixed": spec["overhead"]}} if spec.get("overhead") else {}
        yield _object("node.k8s.io/v1", "RuntimeClass", name) | {"handler": "any"} | overhead
    if (name := spec.get("serviceAccountName")) and name != "default":
        yield _object("v1", "ServiceAccount", name)


def _object(version: str, kind: str, name: str) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}}
