"""The Kubernetes API as raw JSON."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3
from websocket import WebSocket, WebSocketBadStatusException, WebSocketException

from podconform.common.mutators import POLICY_PREFIX
from podconform.common.objects import Json, dig, name_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import scaled
from podconform.kube.kubeconfig import read_kubeconfig

FIELD_MANAGER = "podconform"
CONTROL_MANAGER = "podconform-control"
# The API server's own words. Nothing else in its answer says that a webhook is the cause.
_DENIAL = re.compile(r'admission webhook "([^"]+)" denied the request:? (.*)', re.DOTALL)
_FAILED_CALL = re.compile(r'Internal error occurred: failed calling webhook "([^"]+)"')
_POLICY_ERROR = re.compile(r"""policy ['"]([^'"]+)['"] (?:with binding '[^']+' )?denied request: """)
_GROUP_VERSIONS = {
    "v1": "ConfigMap Endpoints Event Namespace Node PersistentVolume PersistentVolumeClaim Pod PodTemplate Secret "
    "Service ServiceAccount",
    "admissionregistration.k8s.io/v1": "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "apps/v1": "DaemonSet Deployment ReplicaSet StatefulSet",
    "authorization.k8s.io/v1": "SelfSubjectAccessReview SubjectAccessReview",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "batch/v1": "Job",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "policy/v1": "PodDisruptionBudget",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "CSIDriver StorageClass",
}
_GROUP_VERSION_OF = {kind: version for version, kinds in _GROUP_VERSIONS.items() for kind in kinds.split()}

PAGE_SIZE = 200
_RESTARTS = 3


class ApiError(Exception):
    """The API server refused a request. `status` is 0 when it did not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Denial(ApiError):
    """A webhook answered, and did not allow the request. The status is its own, or 400 if it gave none."""

    def __init__(self, status: int, message: str, webhook: str, reason: str) -> None:
        super().__init__(status, message)
        self.webhook, self.reason = webhook, reason


class FailedCall(ApiError):
    """A webhook gave no answer that the API server could use, or a policy erred, under `failurePolicy: Fail`."""

    def __init__(self, message: str, webhook: str) -> None:
        super().__init__(500, message)
        self.webhook = webhook


@dataclass(frozen=True)
class Reply:
    body: bytes
    warnings: list[str]

    def json(self) -> Json:
        try:
            parsed = json.loads(self.body)
        except ValueError:
            parsed = None
        if not isinstance(parsed, dict):
            raise ApiError(0, f"the server's answer is not an API object, but starts {self.body[:60]!r}")
        return parsed


class Api:
    """Kinds are named as `Pod`, or as `cert-manager.io/v1/Certificate` when they are not built in."""

    def __init__(self, kubeconfig: Path, context: str | None = None) -> None:
        from podconform.kube.connection import Connection  # slow to import, and a plain probe has no use for it

        config = read_kubeconfig(kubeconfig, context)
        self.namespace = config.namespace  # the context's; no request uses it unasked
        self._connection = Connection(config)
        self._resources: dict[str, dict[str, Json]] = {}

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json, */*",
        timeout: float = Timeout.REQUEST,
    ) -> Reply:
        response = self._open(method, path, body, query, {"Content-Type": content_type, "Accept": accept}, timeout)
        try:
            return Reply(response.data, response.headers.getlist("Warning"))
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"the API server broke off its answer: {error}") from None

    def websocket(self, path: str, protocol: str) -> WebSocket:
        try:
            return self._connection.websocket(path, protocol, scaled(Timeout.DEFAULT))
        except WebSocketBadStatusException as error:
            raise _refusal(error.status_code, error.resp_body or b"") from None
        except (OSError, WebSocketException, urllib3.exceptions.HTTPError) as error:
            raise ApiError(0, f"the API server at {self._connection.server} did not answer: {error}") from None

    def get(self, kind: str, name: str, namespace: str | None = None) -> Json:
        return self.request("GET", self.path(kind, name, namespace)).json()

    def find(self, kind: str, name: str, namespace: str | None = None) -> Json | None:
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = "") -> list[Json]:
        query = {"labelSelector": labels, "fieldSelector": fields}
        listing = self.request("GET", self.path(kind, None, namespace), query=query).json()
        type_meta = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
        return [type_meta | item for item in listing["items"] or []]

    def create(
        self, obj: Json, namespace: str | None = None, *, dry_run: bool = False, manager: str = FIELD_MANAGER
    ) -> Json:
        """Strict validation, so a field that this version lacks is an error and not silently dropped."""
        query = {"fieldManager": manager, "fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
        path = self.path(kind_of(obj), None, namespace or dig(obj, "metadata", "namespace"))
        return self.request("POST", path, obj, query=query).json()

    def apply(self, obj: Json, namespace: str | None = None) -> Json:
        path = self.path(kind_of(obj), name_of(obj), namespace or dig(obj, "metadata", "namespace"))
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        return self.request("PATCH", path, obj, query=query, content_type="application/apply-patch+yaml").json()

    def patch(self, obj: Json, change: Any, *, subresource: str = "", style: str = "merge") -> Json:
        """`style` is `merge`, `strategic-merge` or `json`."""
        path = self.path_of(obj) + (f"/{subresource}" if subresource else "")
        query = {"fieldManager": FIELD_MANAGER}
        return self.request("PATCH", path, change, query=query, content_type=f"application/{style}-patch+json").json()

    def delete(self, obj: Json, *, grace_seconds: int | None = None) -> None:
        """An object that is already gone is no error."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace_seconds}
        try:
            self.request("DELETE", self.path_of(obj), options)
        except ApiError as error:
            if error.status != 404:
                raise

    def watch(self, kind: str, namespace: str | None = None, *, fields: str = "", since: str = "") -> Iterator[Json]:
        """Events until the server ends the watch. Without `since`, each existing object comes first as ADDED."""
        query = {"watch": "true", "fieldSelector": fields, "resourceVersion": since}
        response = self._open("GET", self.path(kind, None, namespace), None, query, {}, None)
        try:
            yield from map(json.loads, response)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise ApiError(0, f"the watch broke: {error}") from None
        finally:
            response.close()

    def server_version(self) -> str:
        return str(self.request("GET", "/version").json()["gitVersion"])

    def path_of(self, obj: Json) -> str:
        return self.path(kind_of(obj), name_of(obj), dig(obj, "metadata", "namespace"))

    def path(self, kind: str, name: str | None = None, namespace: str | None = None) -> str:
        root, resource = self._resource(kind)
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and resource["namespaced"] else ""
        return f"{root}{scope}/{resource['name']}" + (f"/{quote(name, safe='')}" if name else "")

    def is_namespaced(self, kind: str) -> bool:
        return bool(self._resource(kind)[1]["namespaced"])

    def _resource(self, kind: str) -> tuple[str, Json]:
        version, _, bare_kind = kind.rpartition("/")
        version = version or _GROUP_VERSION_OF[bare_kind]
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        if bare_kind not in self._resources.get(root, {}):
            listed = self.request("GET", root).json()["resources"]
            self._resources[root] = {entry["kind"]: entry for entry in listed if "/" not in entry["name"]}
        if bare_kind not in self._resources[root]:
            raise ApiError(404, f"the cluster has no kind {bare_kind} in {version}")
        return root, self._resources[root][bare_kind]

    def _open(
        self,
        method: str,
        path: str,
        body: Any,
        query: Mapping[str, str] | None,
        headers: dict[str, str],
        timeout: float | None,
    ) -> urllib3.BaseHTTPResponse:
        parameters = urlencode({key: value for key, value in (query or {}).items() if value})
        try:
            response = self._connection.request(
                method,
                path + (f"?{parameters}" if parameters else ""),
                body=None if body is None else json.dumps(body).encode(),
                headers=headers,
                timeout=urllib3.Timeout(connect=scaled(Timeout.CALL), read=timeout and scaled(timeout)),
                preload_content=False,
            )
            if response.status >= 400:
                raise _refusal(response.status, response.data)
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            raise ApiError(0, f"the API server at {self._connection.server} did not answer: {cause}") from None
        return response


def kind_of(obj: Json) -> str:
    return f"{obj['apiVersion']}/{obj['kind']}"


def has_status(status: int) -> Callable[[BaseException], bool]:
    return lambda error: isinstance(error, ApiError) and error.status == status


def _refusal(status: int, body: bytes) -> ApiError:
    try:
        message = str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return ApiError(status, f"HTTP {status}: {body[:2000].decode(errors='replace').strip()}")
    if denial := _DENIAL.match(message):
        return Denial(status, message, denial[1], denial[2])
    if failed := _FAILED_CALL.match(message):
        return FailedCall(message, failed[1])
    if failed := _POLICY_ERROR.match(message):  # it comes as 403, though a mutating policy has no way to deny
        return FailedCall(message, POLICY_PREFIX + failed[1])
    return ApiError(status, message)


def pages(api: Api, kind: str, namespace: str | None = None) -> Iterator[list[Json]]:
    """Each object once. When the server drops the snapshot meanwhile, the later pages are of a newer one."""
    path, token, restarts = api.path(kind, None, namespace), "", 0
    last_key = done_up_to = ""
    while True:
        try:
            listing = api.request("GET", path, query={"limit": str(PAGE_SIZE), "continue": token}).json()
        except ApiError as error:
            if error.status != 410 or restarts == _RESTARTS:
                raise
            token, restarts, done_up_to = "", restarts + 1, last_key  # a new list has the same order
            continue
        if page := [item for item in listing.get("items") or [] if _key(item) > done_up_to]:
            last_key, restarts = _key(page[-1]), 0
            yield page
        if not (token := dig(listing, "metadata", "continue", default="")):
            return


def _key(obj: Json) -> str:
    return f"{dig(obj, 'metadata', 'namespace', default='')}/{name_of(obj)}"
