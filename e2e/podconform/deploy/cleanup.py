"""Removes what the suite put in a cluster that outlives the run."""

from collections.abc import Iterable

from podconform.common.objects import Json, labels_of, name_of, title_of
from podconform.common.waiting import eventually, expect
from podconform.deploy.sandbox import RUN_LABEL
from podconform.kube.api import Api, ApiError, kind_of
from podconform.tools.helm import Helm

_OWN_KINDS = ("MutatingWebhookConfiguration", "Node", "PersistentVolume", "StorageClass", "Namespace")
_BORROWED = ("default", "kube-system")  # a source may install there, in a cluster that is ours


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

    def remaining() -> list[Json]:
        return [obj for kind in kinds for obj in _listed(api, kind, ours)]

    for obj in remaining():
        api.delete(obj)

    def gone() -> None:
        left = [title_of(obj) for obj in remaining()]
        expect(not left, f"still there: {', '.join(left)}")

    eventually("the suite's objects to go", gone, timeout=180)


def _listed(api: Api, kind: str, labels: str) -> list[Json]:
    try:
        return [] if api.is_namespaced(kind) else api.list(kind, labels=labels)
    except ApiError as error:
        if error.status != 404:  # a custom kind goes with its definition
            raise
        return []
