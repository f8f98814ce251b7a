"""The example objects in the fixtures package, and how a check's pod takes on a target's trigger."""

import copy
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path

from podconform.common.documents import read_documents
from podconform.common.objects import Json, dig
from podconform.pods.merge import merge_pods
from podconform.target import placeholders
from podconform.target.file import locate

FIXTURES = locate("package:podconform_fixtures", Path())
_NOWHERE = "podconform.io/nowhere"  # a scheduling gate that nothing lifts, and a label that no node has


class Examples:
    FOLDER = FIXTURES

    def __init__(self, known: dict[str, str], runnable: Callable[[Json], Json] = dict) -> None:
        self._known, self._runnable = known, runnable

    def pod(self, name: str) -> Json:
        return self.load(f"pods/{name}")[0]

    def load(self, name: str) -> list[Json]:
        """The objects of one file, with the suite's own images filled in."""
        documents = read_documents(FIXTURES / f"{name}.yaml")
        return [self._runnable(placeholders.fill(document.value, self._known)) for document in documents]


def with_overlay(pod: Json, part: Json) -> Json:
    """The pod with one of the target's pods merged in, under a name of its own."""
    merged = merge_pods(pod, part)
    metadata = merged.setdefault("metadata", {})
    for key in ("namespace", "generateName"):
        metadata.pop(key, None)
    metadata["name"] = f"{dig(pod, 'metadata', 'name', default='pod')}-{secrets.token_hex(4)}"
    return merged


def unschedulable(pod: Json, owns: Sequence[str] = ()) -> Json:
    """The pod with a scheduling gate, so that it is stored and never runs.

    A pod with a node can have no gate. It gets a nodeSelector, and so does one whose webhook `owns` gates or the node.
    """
    minds_gates = any(pointer.startswith(("/spec/schedulingGates", "/spec/nodeName")) for pointer in owns)
    if minds_gates or dig(pod, "spec", "nodeName"):
        return merge_pods(pod, {"spec": {"nodeSelector": {_NOWHERE: "true"}}})
    return merge_pods(pod, {"spec": {"schedulingGates": [{"name": _NOWHERE}]}})


def schedulable(pod: Json) -> Json:
    """The pod without what `unschedulable` added."""
    pod = copy.deepcopy(pod)
    spec = pod.get("spec", {})
    spec.get("nodeSelector", {}).pop(_NOWHERE, None)
    spec["schedulingGates"] = [gate for gate in spec.get("schedulingGates", []) if gate["name"] != _NOWHERE]
    for key in ("nodeSelector", "schedulingGates"):
        if not spec.get(key):
            spec.pop(key, None)
    return pod


def is_gated(pod: Json) -> bool:
    """Whether it has the gate of `unschedulable`."""
    return bool(named(dig(pod, "spec", "schedulingGates"), _NOWHERE))


def named(items: list[Json] | None, name: str) -> Json:
    """The list's item of that name, or an empty one."""
    return next((item for item in items or [] if item.get("name") == name), {})
