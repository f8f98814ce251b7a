"""The probe's own pods, and the variants of a pod that trip webhooks up."""

import copy
import re
from collections.abc import Iterator

from podconform.common.objects import Json, dig, merge_values
from podconform.pods.diff import canonical_pod
from podconform.pods.generation.crowd import crowded, pod_with_shared_keys
from podconform.pods.generation.everyday import EVERYDAY
from podconform.pods.generation.hints import IMAGE
from podconform.pods.merge import merge_pods
from podconform.pods.workloads import containers_of

NAMELESS = "with no name"
ORDINARY_POD: Json = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"labels": {"app": "podconform"}, "annotations": {"example.com/purpose": "probe"}},
    "spec": {
        "containers": [{"name": "app", "image": IMAGE, "volumeMounts": [{"name": "cache", "mountPath": "/cache"}]}],
        "volumes": [{"name": "cache", "emptyDir": {}}],
    },
}


def placed(pod: Json, namespace: str = "default") -> Json:
    """A user's pod without what the API server would drop, and with a name and a namespace."""
    pod = canonical_pod(pod)
    metadata = pod.setdefault("metadata", {})
    metadata.setdefault("namespace", namespace)
    if "generateName" not in metadata:
        metadata.setdefault("name", "podconform")
    return pod


def without_namespace(pod: Json) -> Json:
    return _without(pod, "namespace")


def variants_of(pod: Json) -> Iterator[tuple[str, Json]]:
    """Each variant that differs from the pod, with the words for it."""
    variants = {
        "with no labels": _without(pod, "labels"),
        "with no annotations": _without(pod, "annotations"),
        "with no volumes": _without_volumes(pod),
        NAMELESS: merge_pods({"metadata": {"generateName": "podconform-"}}, _without(pod, "name")),
        "with no labels, annotations or volumes": _without_volumes(_without(pod, "labels", "annotations")),
        "with several entries in each list and map": crowded(pod),
        "with list items that share a key": pod_with_shared_keys(pod),
        **{words: merge_pods(pod, overlay) for words, overlay in EVERYDAY.items()},
        "with a tag on each image": _with_images(pod, ":1.2"),
        "with a digest on each image": _with_images(pod, "@sha256:" + "0123456789abcdef" * 4),
        "with runAsNonRoot": merge_values(pod, {"spec": {"securityContext": {"runAsNonRoot": True}}}),
    }
    return ((words, variant) for words, variant in variants.items() if variant != pod)


def _without(pod: Json, *keys: str) -> Json:
    return pod | {"metadata": {key: value for key, value in pod["metadata"].items() if key not in keys}}


def _with_images(pod: Json, ending: str) -> Json:
    pod = copy.deepcopy(pod)
    for container in containers_of(pod):
        container["image"] = re.sub(r"(:[\w.-]+)?(@.*)?$", ending, container.get("image") or IMAGE, count=1)
    return pod


def _without_volumes(pod: Json) -> Json:
    pod = copy.deepcopy(pod)
    pod["spec"].pop("volumes", None)
    pod["spec"]["automountServiceAccountToken"] = False  # or the API server adds one
    for container in pod["spec"]["containers"] + dig(pod, "spec", "initContainers", default=[]):
        container.pop("volumeMounts", None)
        container.pop("volumeDevices", None)
    return pod
