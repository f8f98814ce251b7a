"""Helm for a shared cluster: it adopts no existing object, confines what it installs, and removes all of it."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from podconform.cluster import confinement
from podconform.cluster.base import Cluster
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig, name_of, title_of
from podconform.common.waiting import eventually
from podconform.deploy.cleanup import remove
from podconform.kube.api import Api, ApiError, has_status, kind_of
from podconform.target.model import Chart
from podconform.tools.helm import Helm, HelmError, objects_in

_PLUGIN = "podconform-confine"
_CRD = "CustomResourceDefinition"


class GuestHelm(Helm):
    """A rollback needs nothing of its own: helm stores each revision as it was after the post-renderer."""

    def __init__(self, cluster: Cluster, run_id: str, namespace_labels: Mapping[str, str]) -> None:
        super().__init__(cluster.kubeconfig)
        self._cluster, self._api = cluster, cluster.api
        self._run_id, self._namespace_labels = run_id, namespace_labels
        # Cluster-wide objects that were not there before, by their paths, each with its release and namespace.
        self._brought: dict[str, tuple[Json, tuple[str, str] | None]] = {}

    def uninstall(self, name: str, namespace: str) -> None:
        try:
            super().uninstall(name, namespace)
        except HelmError:  # after a failed install, the chart's delete hooks may fail too
            self._run("uninstall", name, "--namespace", namespace, "--ignore-not-found", "--no-hooks")
        self.remove_brought((name, namespace))

    def bring(self, definition: Json) -> None:
        """A CRD for the length of the run, unless the cluster has it."""
        if not self._exists(definition):
            self._brought[self._api.path_of(definition)] = definition, None
            await_definition(self._api, self._api.create(definition))

    def remove_brought(self, release: tuple[str, str] | None = None) -> None:
        """Of one release, or of all. Helm leaves behind CRDs, hooks and whatever a chart marks to be kept."""
        going = {path: obj for path, (obj, owner) in self._brought.items() if release in (None, owner)}
        remove(self._api, going.values())
        self._brought = {path: entry for path, entry in self._brought.items() if path not in going}

    def _with_chart(self, verb: str, name: str, namespace: str, chart: Chart, *flags: str) -> str:
        if verb == "template":
            return super()._with_chart(verb, name, namespace, chart, *flags)
        if verb == "install":
            self._bring_definitions(name, namespace, chart)
        flags = (*flags, "--skip-crds")
        preview = super()._with_chart(verb, name, namespace, chart, *flags, "--dry-run=server", "--output=json")
        self._vet(json.JSONDecoder().raw_decode(preview, preview.index("{"))[0], namespace)
        with TemporaryDirectory(prefix="podconform-") as plugins:
            return super()._with_chart(
                verb, name, namespace, chart, *flags, *self._post_renderer(Path(plugins), namespace)
            )

    def _post_renderer(self, plugins: Path, home: str = "") -> list[str]:
        arguments = ["-P", "-m", "podconform.deploy.post_renderer", self._run_id, home]
        if self.version.startswith("3."):
            return [f"--post-renderer={sys.executable}", *(f"--post-renderer-args={word}" for word in arguments)]
        # From Helm 4 on, a post-renderer is a plugin.
        plugin = {"apiVersion": "v1", "type": "postrenderer/v1", "name": _PLUGIN, "version": "1.0.0"}
        # Helm splits the command on spaces before it expands variables, and the path may have one.
        command = {"platformCommand": [{"command": "${PODCONFORM_PYTHON}", "args": arguments}]}
        (plugins / _PLUGIN).mkdir()
        (plugins / _PLUGIN / "plugin.yaml").write_text(
            json.dumps(plugin | {"runtime": "subprocess", "runtimeConfig": command})
        )
        self._environment |= {"HELM_PLUGINS": str(plugins), "PODCONFORM_PYTHON": sys.executable}
        return [f"--post-renderer={_PLUGIN}"]

    def _bring_definitions(self, name: str, namespace: str, chart: Chart) -> None:
        """Those of the chart's `crds` folder that the cluster lacks. The ones that it has are never changed."""
        version = [f"--version={chart.version}"] if chart.version else []
        if not self._run("show", "crds", str(chart.source), *version).strip():
            return
        # Not against the server, where Helm 4 would miss the very kinds that these define.
        served = [v["groupVersion"] for g in self._api.request("GET", "/apis").json()["groups"] for v in g["versions"]]
        flags = f"--kube-version={self._api.server_version()}", f"--api-versions={','.join(served)}"
        templated = set(map(title_of, self.template(name, namespace, chart, *flags)))
        for obj in self.template(name, namespace, chart, *flags, "--include-crds"):
            if obj["kind"] == _CRD and title_of(obj) not in templated:
                self.bring(obj)

    def _vet(self, release: Json, namespace: str) -> None:
        manifest = objects_in(release["manifest"])
        run = [hook for hook in release.get("hooks") or [] if hook["events"] != ["test"]]
        hooks = [obj for hook in run for obj in objects_in(hook["manifest"])]
        home = confinement.namespace_named(namespace)  # the run made it, whatever its name
        for hazard in (
            *confinement.hazards([*manifest, home], hooks, self._run_id, self._cluster_roles([*manifest, *hooks])),
            *confinement.sole_parameters(manifest, self._policies_like(manifest)),
        ):
            raise CannotTell(f"the chart is not safe in a shared cluster: {hazard}; use --provider kind")
        labels = {**self._namespace_labels, "kubernetes.io/metadata.name": namespace}
        for twin in confinement.twins(manifest, self._api.list("MutatingWebhookConfiguration"), labels):
            raise CannotTell(
                f"the installed {twin} would mutate the suite's pods too, and hide what the target does;"
                " have its namespaceSelector exclude the label podconform.io/run"
            )
        for obj in (*manifest, *hooks):
            if confinement.is_foreign(obj, [*manifest, home], self._run_id):
                left_out = f"The chart's objects in {obj['metadata']['namespace']} are left out, as it is not ours."
                if left_out not in self._cluster.simulated:
                    self._cluster.simulated.append(left_out)
            elif title_of(obj) == title_of(home):
                continue
            elif self._is_cluster_wide(obj) and self._api.path_of(obj) not in self._brought:
                if self._exists(obj):
                    raise CannotTell(f"the chart's {title_of(obj)} is in the cluster already; give it another name")
                self._brought[self._api.path_of(obj)] = obj, (release["name"], namespace)

    def _cluster_roles(self, objects: list[Json]) -> list[Json]:
        try:
            return self._api.list("ClusterRole") if any(obj["kind"] == "ClusterRoleBinding" for obj in objects) else []
        except ApiError as error:
            raise CannotTell(f"cannot tell what the chart's ClusterRoleBindings would grant: {error}") from None

    def _policies_like(self, manifest: list[Json]) -> list[Json]:
        kinds = {kind_of(obj) for obj in manifest if obj["kind"] in confinement.POLICIES}
        return [policy for kind in kinds for policy in self._api.list(kind)]

    def _is_cluster_wide(self, obj: Json) -> bool:
        try:
            return bool(dig(obj, "metadata", "name")) and not self._api.is_namespaced(kind_of(obj))
        except ApiError as error:
            if error.status != 404:  # an object of a kind that the chart brings goes with its definition
                raise
            return False

    def _exists(self, obj: Json) -> bool:
        return self._api.find(kind_of(obj), name_of(obj)) is not None


def await_definition(api: Api, definition: Json) -> None:
    """Helm finds kinds by discovery, which learns of a definition only after it is `Established`."""
    spec = definition["spec"]
    versions = [version["name"] for version in spec["versions"] if version["served"]]
    kinds = [f"{spec['group']}/{version}/{spec['names']['kind']}" for version in versions]
    eventually(f"{_CRD} {name_of(definition)}", lambda: all(map(api.path, kinds)), retry_if=has_status(404))
