"""A namespace that a source names itself, and that all its releases therefore share."""

from podconform.cluster.api import Api
from podconform.cluster.waiting import eventually, expect
from podconform.core.errors import CannotTell
from podconform.core.footprint import is_new
from podconform.core.objects import Json, is_terminating, labels_of, title_of
from podconform.harness.lifecycle.discovery import objects_in, stored_resources
from podconform.harness.sandbox import RUN_LABEL, create_namespace


class FixedNamespace:
    def __init__(self, api: Api, name: str, run_id: str, *, is_ours: bool) -> None:
        self._api, self._name, self._run_id, self._is_ours = api, name, run_id, is_ours
        self.baseline: set[str] | None = None  # the uids of what was there before the first release

    def claim(self, release: str) -> str:
        """Makes it, or takes out what earlier releases left in it. Returns its name."""
        found = eventually(f"the namespace {self._name} to go", self._find, timeout=90)
        if found and not self._is_ours and labels_of(found).get(RUN_LABEL) != self._run_id:
            raise CannotTell(
                f"{release} installs into the namespace {self._name}, which is in the cluster already and is not"
                " ours to change; give it another namespace, or use --provider kind"
            )
        if not found:
            # Helm needs the namespace first. With these marks it adopts it, if the source has a Namespace too.
            owner = {"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": self._name}
            create_namespace(self._api, self._name, self._run_id, {"app.kubernetes.io/managed-by": "Helm"}, owner)
        if self.baseline is None:
            self.baseline = {obj["metadata"]["uid"] for obj in self._objects_in(None, self._name, "kube-system")}
        elif found:
            self._empty(self.baseline)
        return self._name

    def _find(self) -> Json | None:
        found = self._api.find("Namespace", self._name)
        expect(not (found and is_terminating(found)), "it is still being deleted")
        return found

    def _empty(self, baseline: set[str]) -> None:
        def emptied() -> None:
            left = [obj for obj in self._objects_in(self._name) if is_new(obj, baseline)]
            for obj in left:
                self._api.delete(obj, grace_seconds=0)
            expect(not left, f"still there: {', '.join(map(title_of, left))}")

        eventually(f"the last release's objects in {self._name} to go", emptied, timeout=90)

    def _objects_in(self, *namespaces: str | None) -> list[Json]:
        resources = list(stored_resources(self._api))
        return [obj for namespace in set(namespaces) for obj in objects_in(self._api, resources, namespace)]
