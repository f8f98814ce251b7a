"""Pods from the cluster's own workloads, which have whatever its injectors look for."""

import re
from collections.abc import Iterator, Mapping

from podconform.common.objects import Json, dig, name_of, title_of
from podconform.common.redaction import register_object
from podconform.kube.api import Api, ApiError, pages
from podconform.pods.templates import with_claims
from podconform.pods.workloads import WORKLOADS, Resource
from podconform.review.hooks import Namespace

_KINDS = [kind for kind in WORKLOADS if kind.kind in ("Deployment", "StatefulSet", "DaemonSet", "CronJob", "Job")]
_KUBERNETES = re.compile(r"([\w.-]+\.)?(kubernetes\.io|k8s\.io|helm\.sh)/")
_SWITCHES = ("true", "false", "enabled", "disabled", "yes", "no", "on", "off")


class Workloads:
    def __init__(self, api: Api, namespaces: Mapping[str, Namespace], only: str | None) -> None:
        self._api, self._namespaces, self._only = api, namespaces, only
        self.unread: list[str] = []  # the kinds that this user may not list

    def distinct_pods(self) -> Iterator[tuple[str, Namespace, Json]]:
        """Each has a label or annotation, on itself, its namespace or its account, that no earlier one has."""
        accounts = {_place_of(obj): _switches(obj["metadata"], "account") for obj in self._all("ServiceAccount")}
        seen: set[object] = set()
        for kind in _KINDS:
            for obj in self._all(f"{kind.api_version}/{kind.kind}"):
                if not (namespace := self._namespaces.get(obj["metadata"]["namespace"])):
                    continue
                pod = _pod_of(kind, obj)
                switches = _switches(pod["metadata"], "pod") | _switches(vars(namespace), "namespace")
                switches |= accounts.get((namespace.name, pod["spec"].get("serviceAccountName") or "default"), set())
                if switches - seen:
                    seen |= switches
                    register_object(pod)  # a webhook may quote it
                    yield f"the pod of {title_of(obj | {'kind': kind.kind})}", namespace, pod

    def _all(self, kind: str) -> Iterator[Json]:
        try:
            yield from (obj for page in pages(self._api, kind, self._only) for obj in page)
        except ApiError as error:
            if error.status != 403:
                raise
            self.unread.append(kind.rpartition("/")[2])


def _place_of(obj: Json) -> tuple[str, str]:
    return obj["metadata"]["namespace"], name_of(obj)


def _switches(metadata: Mapping[str, object], holder: str) -> set[object]:
    """Other values than on and off are mostly names and checksums, so for those only the key counts."""
    return {
        (holder, part, key, value if value.lower() in _SWITCHES else "")
        for part in ("labels", "annotations")
        for key, value in dig(metadata, part, default={}).items()
        if not _KUBERNETES.match(key)
    }


def _pod_of(kind: Resource, obj: Json) -> Json:
    template = kind.pod_in(obj)
    metadata = {key: value for key, value in template["metadata"].items() if key in ("labels", "annotations")}
    return with_claims(obj, template | {"metadata": metadata})
