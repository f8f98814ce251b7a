"""A namespace of our own, and the objects that were made with it."""

import itertools
from collections.abc import Mapping

from podconform.cluster.api import FIELD_MANAGER, Api, kind_of
from podconform.core.confinement import namespace_prefix
from podconform.core.objects import Json, merge_values, name_of

# On everything that the suite creates, with the run's id as its value.
RUN_LABEL = "podconform.io/run"
_NUMBERS = itertools.count(1)


def create_namespace(
    api: Api, name: str, run_id: str, labels: Mapping[str, str] | None = None, annotations: Json | None = None
) -> None:
    metadata = {"name": name, "labels": {**(labels or {}), RUN_LABEL: run_id}, "annotations": annotations}
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    # A controller would make it a moment later, and until then no pod is admitted.
    api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, name)


class Sandbox:
    def __init__(self, api: Api, run_id: str, labels: Mapping[str, str] | None = None, name_length: int = 0) -> None:
        self.api = api
        self.namespace = f"{namespace_prefix(run_id)}{next(_NUMBERS)}".ljust(name_length, "x")
        self._run_id = run_id
        self._created: list[Json] = []
        create_namespace(api, self.namespace, run_id, labels)

    def create(self, obj: Json, *, manager: str = FIELD_MANAGER) -> Json:
        """Create an object here, or in the cluster if its kind has no namespace. `clear` deletes it."""
        if not self.api.is_namespaced(kind_of(obj)):
            obj = merge_values(obj, {"metadata": {"labels": {RUN_LABEL: self._run_id}}})
        created = self.api.create(obj, self.namespace, manager=manager)
        self._created.append(created)
        return created

    def refresh(self, obj: Json) -> Json:
        return self.api.get(kind_of(obj), name_of(obj), self.namespace)

    def clear(self) -> None:
        """Delete what was created, and any pod. The namespace itself goes with the environment, as that is slow."""
        while self._created:
            if (obj := self._created.pop())["kind"] != "Pod":
                self.api.delete(obj, grace_seconds=0)  # which bypasses the target's webhooks
        self.delete_pods()

    def delete_pods(self) -> None:
        # One request for them all would outlast a slow API server's minute, and it then drops the connection.
        for pod in self.api.list("Pod", self.namespace):
            self.api.delete(pod, grace_seconds=0)
