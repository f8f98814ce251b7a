"""A namespace of our own, and the objects in it, such as the target's `manifests`."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from podconform.cluster.confinement import RUN_LABEL, namespace_prefix
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig, labels_of, merge_values, name_of, title_of
from podconform.common.selectors import NAME_LABEL
from podconform.common.timeouts import Timeout
from podconform.common.waiting import TimedOut, eventually, scaled
from podconform.deploy.cleanup import remove
from podconform.deploy.guest_helm import await_definition
from podconform.deploy.sources import DEFINITION
from podconform.kube.api import FIELD_MANAGER, Api, ApiError, kind_of

_CACHE_LAG = 0.5  # nothing shows when the API server's admission has learnt of a namespace's new labels
_NUMBERS = itertools.count(1)

_NO_KIND = "; name the file with its CustomResourceDefinition under `prerequisites` or `manifests`"


def create_namespace(
    api: Api, name: str, run_id: str, labels: Mapping[str, str] | None = None, annotations: Json | None = None
) -> None:
    metadata = {"name": name, "labels": {**(labels or {}), RUN_LABEL: run_id}, "annotations": annotations}
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    # A controller would make it a moment later, and until then no pod is admitted.
    api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, name)


def relabel(api: Api, namespace: Json, labels: Mapping[str, str]) -> None:
    present = {key: value for key, value in labels_of(namespace).items() if key != RUN_LABEL}
    if present != {key: value for key, value in labels.items() if key != RUN_LABEL}:
        api.patch(namespace, {"metadata": {"labels": {**dict.fromkeys(present), **labels}}})
        time.sleep(scaled(_CACHE_LAG))


class Sandbox:
    """With the label of a namespace's name among its `labels`, it is that namespace, which sandboxes then share."""

    def __init__(self, api: Api, run_id: str, labels: Mapping[str, str] | None = None, name_length: int = 0) -> None:
        self.api = api
        named = (labels or {}).get(NAME_LABEL)
        self.namespace = named or f"{namespace_prefix(run_id)}{next(_NUMBERS)}".ljust(name_length, "x")
        self._run_id, self._is_shared = run_id, bool(named)
        self._created: list[Json] = []
        if named and labels and (found := api.find("Namespace", named)):
            relabel(api, found, labels)
        else:
            create_namespace(api, self.namespace, run_id, labels)

    def with_real_owners(self, pod: Json) -> Json:
        """An owner that exists here gets its uid, or the garbage collector would delete the pod."""

        def real(owner: Json) -> Json:
            with suppress(ApiError, KeyError):
                return owner | {"uid": self.api.get(kind_of(owner), owner["name"], self.namespace)["metadata"]["uid"]}
            return owner

        owners = list(map(real, dig(pod, "metadata", "ownerReferences", default=[])))
        return merge_values(pod, {"metadata": {"ownerReferences": owners}}) if owners else pod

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
        remove(self.api, [obj for obj in self._created if obj["kind"] != "Pod"], wait=self._is_shared)
        self._created.clear()
        self.delete_pods()

    def delete_pods(self) -> None:
        # One request for them all would outlast a slow API server's minute, and it then drops the connection.
        remove(self.api, self.api.list("Pod", self.namespace), wait=False)


def create_manifests(
    manifests: Sequence[Json], sandbox: Sandbox, *, namespaced: bool, again: bool = False, all_kinds: bool = False
) -> None:
    """Those of one scope. `again` leaves those that exist. Unless `all_kinds` is set, an unknown kind is left out."""

    def create(obj: Json) -> Json | None:
        try:
            if sandbox.api.is_namespaced(kind_of(obj)) != namespaced:
                return None
            if not (again and sandbox.api.find(kind_of(obj), name_of(obj), sandbox.namespace)):
                created = sandbox.create(obj)
                if obj["kind"] == DEFINITION:
                    await_definition(sandbox.api, created)
                return created
        except ApiError as error:
            if error.status != 404 or all_kinds:
                raise
        return None

    for obj in sorted(manifests, key=lambda obj: obj["kind"] != DEFINITION):
        try:
            created = eventually(title_of(obj), partial(create, obj), timeout=Timeout.CONTROLLER, retry_if=_may_pass)
            # A generated definition has an empty status, which the API server would refuse.
            if created and obj.get("status") and obj["kind"] != DEFINITION:
                _write_status(sandbox.api, created, obj["status"])
        except (ApiError, TimedOut) as error:
            hint = _NO_KIND if not _is_known(sandbox, obj) else ""
            raise CannotTell(f"cannot create the target's {title_of(obj)}: {error}{hint}") from None


def is_looked_up(obj: Json) -> bool:
    """Whether a webhook may fairly need a moment to learn of it. Not so for storage: a claim comes with its pod."""
    return obj["kind"] not in ("PersistentVolume", "PersistentVolumeClaim", "StorageClass")


def holds_once_seen(manifests: Sequence[Json], condition: Callable[[], bool]) -> bool:
    """Tries again what has just not held, as a webhook's cache takes a moment to learn of a sandbox's objects."""
    if not any(map(is_looked_up, manifests)):
        return False
    with suppress(TimedOut):
        return eventually("the webhook to see the manifests", condition, timeout=Timeout.CACHE)
    return False


def _write_status(api: Api, created: Json, status: Json) -> None:
    """A create drops the status of a kind that has the subresource, and keeps that of any other."""
    try:
        api.patch(created, {"status": status}, subresource="status")
    except ApiError as error:
        if error.status != 404:
            raise


def _may_pass(error: BaseException) -> bool:
    """An operator may define the kind once it runs, and a webhook for that kind takes a moment to be reachable."""
    return isinstance(error, ApiError) and error.status in (404, 500)


def _is_known(sandbox: Sandbox, obj: Json) -> bool:
    try:
        return bool(sandbox.api.path(kind_of(obj)))
    except ApiError as error:
        return error.status != 404
