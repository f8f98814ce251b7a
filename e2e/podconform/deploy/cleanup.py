"""The one way to remove what the suite put in a cluster."""

from collections.abc import Iterable

from podconform.cluster.confinement import RUN_LABEL
from podconform.common.objects import Json, dig, labels_of, name_of, title_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import eventually, expect
from podconform.deploy.sources import DEFINITION
from podconform.kube.api import CONTROL_MANAGER, Api, ApiError, has_status, kind_of
from podconform.tools.helm import Helm

_OWN_KINDS = ("MutatingWebhookConfiguration", "Node", "PersistentVolume", "StorageClass", "Namespace")
_BORROWED = ("default", "kube-system")  # a source may install there, in a cluster that is ours


def remove(api: Api, objects: Iterable[Json], *, wait: bool = True) -> None:
    """The last first. A delete with no grace period bypasses the target's webhooks, so none can block it."""
    objects = list(objects)
    for obj in reversed(objects):
        api.delete(obj, grace_seconds=0)

    def gone() -> None:
        for obj in objects:
            found = api.find(kind_of(obj), name_of(obj), dig(obj, "metadata", "namespace"))
            if found and found["kind"] == DEFINITION:
                _drop_finalizers(api, found)
            expect(not found, f"still there: {title_of(obj)}")

    if wait:
        eventually("the suite's objects to go", gone, timeout=Timeout.DRAIN, retry_if=has_status(404))


def discard(api: Api, stored: Json) -> None:
    """An object that stood for a dry run goes at once, whatever finalizers a webhook gave it."""
    if dig(stored, "metadata", "finalizers"):
        change, query = {"metadata": {"finalizers": None}}, {"fieldManager": CONTROL_MANAGER}
        api.request("PATCH", api.path_of(stored), change, query=query, content_type="application/merge-patch+json")
    api.delete(stored, grace_seconds=0)


def remove_leftovers(api: Api, helm: Helm, manifests: Iterable[Json], run_id: str | None = None) -> None:
    """The releases, namespaces and cluster-wide objects of one run, or of every run."""
    ours = f"{RUN_LABEL}={run_id}" if run_id else RUN_LABEL
    namespaces = [name_of(namespace) for namespace in api.list("Namespace", labels=ours)]
    if not namespaces:
        return
    homes = [*namespaces, *([] if run_id else _BORROWED)]
    records = [record for home in homes for record in api.list("Secret", home, labels="owner=helm")]
    # The last first: helm cannot remove a release once a prerequisite has taken its kinds along.
    records.sort(key=lambda record: int(record["metadata"]["resourceVersion"]), reverse=True)
    for release in dict.fromkeys((labels_of(record)["name"], record["metadata"]["namespace"]) for record in records):
        helm.uninstall(*release)
    kinds = [*_OWN_KINDS, *{kind_of(obj) for obj in manifests}]
    remove(api, [obj for kind in reversed(kinds) for obj in _listed(api, kind, ours)])


def _drop_finalizers(api: Api, definition: Json) -> None:
    """Of its custom resources, as the operator that would do so is gone."""
    spec = definition["spec"]
    for version in [version["name"] for version in spec["versions"] if version["served"]][:1]:
        for obj in api.list(f"{spec['group']}/{version}/{spec['names']['kind']}"):
            api.patch(obj, {"metadata": {"finalizers": None}})


def _listed(api: Api, kind: str, labels: str) -> list[Json]:
    try:
        return [] if api.is_namespaced(kind) else api.list(kind, labels=labels)
    except ApiError as error:
        if error.status != 404:  # a custom kind goes with its definition
            raise
        return []
