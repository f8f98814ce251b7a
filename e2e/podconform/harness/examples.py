"""The example objects in the fixtures package, and how a check's pod takes on a target's trigger."""

import secrets
from collections.abc import Callable
from pathlib import Path

from podconform.core.documents import read_documents
from podconform.core.objects import Json, dig, merge_values
from podconform.core.pods.merge import merge_pods
from podconform.core.target import placeholders
from podconform.core.target.file import locate

FIXTURES = locate("package:podconform_fixtures", Path())
# No node has this label, so the pod is stored and never runs.
_NOWHERE = {"spec": {"nodeSelector": {"podconform.io/nowhere": "true"}}}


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


def unschedulable(pod: Json) -> Json:
    return merge_values(pod, _NOWHERE)


def named(items: list[Json] | None, name: str) -> Json:
    """The list's item of that name, or an empty one."""
    return next((item for item in items or [] if item.get("name") == name), {})
