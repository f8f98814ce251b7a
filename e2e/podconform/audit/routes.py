"""The ways from here to a live cluster's webhook, for `audit --direct`."""

import base64
import json
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote

from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig
from podconform.common.waiting import scaled
from podconform.kube.api import Api, ApiError
from podconform.kube.port_forward import forward
from podconform.kube.workloads import slices_of
from podconform.review.client import CallFailed, Post, WebhookClient
from podconform.review.hooks import Hook

_NOT_FROM_THE_WEBHOOK = (0, 401, 429, 502, 503, 504)


class Route(NamedTuple):
    name: str
    post: Post


class Routes:
    """Nothing connects until it is used, and all stays open until `close`."""

    def __init__(self, api: Api) -> None:
        self._api, self._open = api, ExitStack()

    def to(self, hook: Hook) -> list[Route]:
        """In the order in which to try them."""
        config = hook.entry["clientConfig"]
        if not (service := config.get("service")):
            return [Route("its URL", self._over_tls(hook, config["url"]))]
        path = quote(service.get("path") or "/")
        url = f"https://{service['name']}.{service['namespace']}.svc:{service['port']}{path}"
        if host := self._external_name(service):
            dial = partial(socket.create_connection, (host, service["port"]), scaled(hook.seconds))
            return [Route("its Service's external name", self._over_tls(hook, url, dial))]
        return [
            Route("the API server's proxy", partial(self._through_proxy, service, path, hook.seconds)),
            Route("a port-forward", self._over_tls(hook, url, partial(self._forward, service))),
        ]

    def close(self) -> None:
        self._open.close()

    def _over_tls(self, hook: Hook, url: str, dial: Callable[[], socket.socket] | None = None) -> Post:
        @cache
        def client() -> WebhookClient:
            with TemporaryDirectory(prefix="podconform-") as folder:
                ca = None
                if bundle := hook.entry["clientConfig"].get("caBundle"):
                    ca = Path(folder, "caBundle")
                    ca.write_bytes(base64.b64decode(bundle))
                made = WebhookClient(
                    url, ca, scaled(hook.seconds), limit_memory=False, dial=dial, timeout_seconds=hook.seconds
                )
            return self._open.enter_context(closing(made))

        return lambda body: client().post(body)

    def _external_name(self, service: Json) -> str:
        try:
            found = self._api.get("Service", service["name"], service["namespace"])
        except ApiError:  # the other routes will say what is wrong
            return ""
        return str(dig(found, "spec", "externalName", default="")).rstrip(".")

    def _through_proxy(self, service: Json, path: str, seconds: int, body: bytes) -> bytes:
        services = self._api.path("Service", None, service["namespace"])
        proxied = f"{services}/https:{quote(service['name'], safe='')}:{service['port']}/proxy{path}"
        try:
            return self._api.request(
                "POST", proxied, json.loads(body), query={"timeout": f"{seconds}s"}, timeout=seconds
            ).body
        except ApiError as error:
            raise (CannotTell if error.status in _NOT_FROM_THE_WEBHOOK else CallFailed)(str(error)) from None

    def _forward(self, service: Json) -> socket.socket:
        try:
            return self._open.enter_context(forward(self._api, *self._backend(service)))
        except ApiError as error:
            raise CannotTell(str(error)) from None

    def _backend(self, service: Json) -> tuple[Json, int]:
        name, namespace = service["name"], service["namespace"]
        ports = dig(self._api.get("Service", name, namespace), "spec", "ports", default=[])
        port_names = [port.get("name", "") for port in ports if port["port"] == service["port"]]
        for piece in slices_of(self._api, name, namespace):
            targets = [p["port"] for p in piece.get("ports") or [] if p.get("name", "") in port_names and "port" in p]
            for endpoint in piece.get("endpoints") or [] if targets else []:
                if dig(endpoint, "conditions", "ready", default=True) and dig(endpoint, "targetRef", "kind") == "Pod":
                    return {"metadata": {"name": endpoint["targetRef"]["name"], "namespace": namespace}}, targets[0]
        raise CannotTell(f"the Service {namespace}/{name} has no ready pod on port {service['port']}")
