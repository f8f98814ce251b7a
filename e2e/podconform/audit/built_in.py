"""Tells a webhook's work from that of the API server's own plugins, where both write the same fields."""

from functools import cache

from podconform.audit.pods import by_webhooks
from podconform.cluster.api import Api, ApiError
from podconform.core.objects import Json, dig
from podconform.core.pods.changes import Change
from podconform.harness.result import AdmissionResult
from podconform.harness.server_defaults import value_at


class BuiltInPlugins:
    """What this user may not read counts as the plugins' work, so it proves no mutation."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._get = cache(self._read)

    def is_mutated_by_others(self, result: AdmissionResult) -> bool:
        changes = result.changes
        return bool(by_webhooks(changes)) or any(self._is_unexplained(change, result) for change in changes)

    def _is_unexplained(self, change: Change, result: AdmissionResult) -> bool:
        pod = result.stored
        match change.field_path:
            case ("spec", "serviceAccountName"):
                return bool(change.after != "default")
            case ("spec", "priorityClassName") if change.after:
                priority_class = self._get("PriorityClass", change.after, None)
                return priority_class is not None and not priority_class.get("globalDefault")
            case ("spec", "imagePullSecrets"):
                name = dig(pod, "spec", "serviceAccountName", default="default")
                account = self._get("ServiceAccount", name, pod["metadata"]["namespace"])
                return account is not None and change.after not in account.get("imagePullSecrets", [])
            case ("spec", _, "resources", "limits" | "requests" as bound, resource):
                limit = value_at(result.control, (*change.place.location[:-2], "limits", resource))
                by_limit_range = dig(pod, "metadata", "annotations", "kubernetes.io/limit-ranger")
                return not by_limit_range and (bound == "limits" or change.after != limit)
        return False

    def _read(self, kind: str, name: str, namespace: str | None) -> Json | None:
        try:
            return self._api.get(kind, name, namespace)
        except ApiError:
            return None
