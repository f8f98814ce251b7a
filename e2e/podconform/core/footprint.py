"""Which of a release's objects its chart accounts for, and which are left over."""

import json
import re
from collections.abc import Sequence, Set

from podconform.core.objects import Json, dig, labels_of, name_of

# On the API server's own roles, and on the APIService that it adds for a CRD.
_MADE_BY_KUBERNETES = {"kubernetes.io/bootstrapping", "kube-aggregator.kubernetes.io/automanaged"}
_CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "podconform")
_IN_ANY_NAMESPACE = ("ConfigMap", "Lease", "ServiceAccount")


def is_listed(obj: Json, listing: Sequence[Json], home: str) -> bool:
    """A chart may leave out the namespace `home`, or state one for a kind that has none."""
    namespace = dig(obj, "metadata", "namespace")
    return any(
        (entry["kind"], name_of(entry)) == (obj["kind"], name_of(obj))
        and namespace in (None, dig(entry, "metadata", "namespace") or home)
        for entry in listing
    )


def is_made_by_helm(obj: Json) -> bool:
    return any("helm.sh/" in key for key in dig(obj, "metadata", "annotations", default={}))


def is_kept(obj: Json) -> bool:
    """Whether the chart tells Helm never to delete it."""
    return str(dig(obj, "metadata", "annotations", "helm.sh/resource-policy")).strip().lower() == "keep"


def is_added(obj: Json, uids_before: Set[str]) -> bool:
    return _uid(obj) not in uids_before and not _MADE_BY_KUBERNETES & labels_of(obj).keys()


def is_new(obj: Json, baseline: Set[str]) -> bool:
    """For a namespace that the release shares. What belongs to an old object, or to the control plane, is not new."""
    managers = [entry["manager"] for entry in dig(obj, "metadata", "managedFields", default=[])]
    is_kubernetes = obj["kind"] in _IN_ANY_NAMESPACE and all(manager in _CONTROL_PLANE for manager in managers)
    return not (is_kubernetes or {_uid(obj), *_owners(obj)} & baseline)


def mentions(obj: Json, namespace: str) -> bool:
    """The suite's namespaces are a random name and a number, so what mentions one belongs to its release."""
    return bool(re.search(rf"{re.escape(namespace)}(?!\d)", json.dumps(obj)))


def unaccounted(found: Sequence[Json], chart: Sequence[Json], home: str) -> list[Json]:
    """What is not in the chart, not made for it at run time, and not owned by anything that is either."""
    text = json.dumps(chart, default=str)
    services = {name_of(obj) for obj in chart if obj["kind"] == "Service"}

    def is_in_use(obj: Json) -> bool:
        if obj["kind"] == "Secret" and labels_of(obj).get("owner") == "helm":  # the release's history
            return True
        if obj["kind"] == "Endpoints":
            return name_of(obj) in services
        if is_made_by_helm(obj):
            return False  # the chart must name it
        # A pod that still runs may lead by a Lease, or keep its certificate where the chart tells it to.
        return obj["kind"] == "Lease" or (obj["kind"] in ("Secret", "ConfigMap") and name_of(obj) in text)

    accounted = {_uid(obj) for obj in found if is_listed(obj, chart, home) or is_in_use(obj)}
    while owned := {_uid(obj) for obj in found if _owners(obj) & accounted} - accounted:
        accounted |= owned
    return [obj for obj in found if _uid(obj) not in accounted]


def _uid(obj: Json) -> str:
    return str(obj["metadata"]["uid"])


def _owners(obj: Json) -> set[str]:
    return {owner["uid"] for owner in dig(obj, "metadata", "ownerReferences", default=[])}
