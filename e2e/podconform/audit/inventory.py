"""The mutators and namespaces of a live cluster, as far as this user may see them."""

from podconform.common.objects import Json, dig, is_terminating, labels_of, name_of
from podconform.deploy.subject import Registered
from podconform.kube.api import Api, ApiError
from podconform.review.hooks import Hook, Namespace


class Inventory:
    def __init__(self, api: Api, only: str | None) -> None:
        """`only` is the namespace that the user named."""
        self._api, self.only = api, only
        self.doubts: list[str] = []
        self.notes: list[str] = []
        self.hooks = self._list_hooks()  # in the order in which the API server calls them
        self.namespaces = {namespace.name: namespace for namespace in self._list_namespaces()}

    def storage(self, namespace: str) -> list[list[Json]]:
        return [self._list(kind, namespace) or [] for kind in ("PersistentVolumeClaim", "StorageClass", "CSIDriver")]

    def _list_hooks(self) -> list[Hook]:
        registered, hooks = Registered(self._api), list[Hook]()
        for kinds, read in (
            ("mutatingadmissionpolicies and their bindings", registered.policy_hooks),
            ("mutatingwebhookconfigurations", registered.webhook_hooks),
        ):
            try:
                hooks += read()
            except ApiError as error:
                if error.status != 403:
                    raise
                self.doubts.append(f"This user may not list {kinds}, so some mutators may be unknown.")
        return hooks

    def _list_namespaces(self) -> list[Namespace]:
        if not self.only and (listed := self._list("Namespace")) is not None:
            return [_namespace(obj) for obj in listed if not is_terminating(obj)]
        if not self.only:
            self.only = self._api.namespace
            self.notes.append(f"This user may not list namespaces, so only {self.only} was tried.")
        try:
            return [_namespace(self._api.get("Namespace", self.only))]
        except ApiError as error:
            if error.status != 403:
                raise
            return [Namespace(self.only, None)]

    def _list(self, kind: str, namespace: str | None = None) -> list[Json] | None:
        """None when this user may not."""
        try:
            return self._api.list(kind, namespace)
        except ApiError as error:
            if error.status != 403:
                raise
            return None


def _namespace(obj: Json) -> Namespace:
    return Namespace(name_of(obj), labels_of(obj), dig(obj, "metadata", "annotations", default={}))
