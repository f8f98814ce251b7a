"""Get, list, watch, create and patch, as raw JSON."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
import orjson

from linstor_scheduler.bounded_json import Selector
from linstor_scheduler.errors import BadRequest, Unavailable, describe
from linstor_scheduler.kube.config import ApiServer
from linstor_scheduler.raw import Json, text

PAGE_SIZE = 500
PAGE_BYTES = 4 * 2**20  # 500 claims can hold 125 MiB of annotations; past this, ask for fewer at a time
REQUEST_SECONDS = 30
WATCH_SECONDS = 60  # short, because a connection that died silently is only noticed when its watch is overdue
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class Kind(NamedTuple):
    api: str
    plural: str
    namespaced: bool = False


CLAIMS = Kind("/api/v1", "persistentvolumeclaims", namespaced=True)
VOLUMES = Kind("/api/v1", "persistentvolumes")
NODES = Kind("/api/v1", "nodes")
PODS = Kind("/api/v1", "pods", namespaced=True)
CLASSES = Kind("/apis/storage.k8s.io/v1", "storageclasses")
EVENTS = Kind("/apis/events.k8s.io/v1", "events", namespaced=True)


class NotFound(Unavailable):
    pass


class Conflict(Unavailable):
    pass


class Client:
    """Every failure is raised as Unavailable."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._session = aiohttp.ClientSession(headers={"User-Agent": "linstor-scheduler"})

    async def aclose(self) -> None:
        await self._session.close()

    async def get(self, kind: Kind, key: str, selector: Selector | None = None) -> Json | None:
        """The object whose key is `name` or `namespace/name`, or None if there is none."""
        if not (path := _path(kind, key)):
            return None
        try:
            async with self._request(path, {}) as response:
                body = await response.read()
            return _parse(selector.select(body) if selector else body)
        except NotFound:
            return None
        except BadRequest as error:
            raise Unavailable(describe(error)) from error

    async def create(self, kind: Kind, namespace: str, body: Json) -> None:
        if not _NAME.fullmatch(namespace):
            raise NotFound("no namespace can have this name")
        async with self._request(f"{kind.api}/namespaces/{namespace}/{kind.plural}", {}, method="POST", body=body):
            pass

    async def patch_status(self, kind: Kind, key: str, patch: Json) -> None:
        """Send a merge patch to the object's `status` subresource."""
        if not (path := _path(kind, key)):
            raise NotFound("no object can have this name")
        async with self._request(f"{path}/status", {}, method="PATCH", body=patch):
            pass

    async def pages(self, kind: Kind) -> AsyncIterator[Json]:
        query = {"limit": str(PAGE_SIZE)}
        while True:
            async with self._request(f"{kind.api}/{kind.plural}", query) as response:
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > PAGE_BYTES and query["limit"] != "1":
                        break
            if len(body) > PAGE_BYTES and query["limit"] != "1":
                query["limit"] = str(max(int(query["limit"]) // 4, 1))
                continue
            page = _parse(body)
            yield page
            query["continue"] = text(page, "metadata", "continue")
            if not query["continue"]:
                return

    async def events(self, kind: Kind, version: str) -> AsyncGenerator[Json, None]:
        """The changes after `version`, until the server ends the watch."""
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        async with self._request(f"{kind.api}/{kind.plural}", query, WATCH_SECONDS + 10) as response:
            unfinished = b""
            async for chunk in response.content.iter_any():  # aiohttp's own line reader refuses large objects
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for event in map(_parse, filter(None, lines)):
                    if event.get("type") == "ERROR":
                        raise Unavailable(text(event, "object", "message") or "the watch failed")
                    yield event

    @asynccontextmanager
    async def _request(
        self,
        path: str,
        query: dict[str, str],
        seconds: float = REQUEST_SECONDS,
        method: str = "GET",
        body: Json | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers, tls = self._server.credentials.current()
        try:
            async with self._session.request(
                method,
                self._server.url + path,
                params=query,
                json=body,
                headers=headers | {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else headers,
                ssl=tls,
                server_hostname=self._server.tls_name,
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=5),
            ) as response:
                if response.status not in (200, 201):
                    failure = {404: NotFound, 409: Conflict}.get(response.status, Unavailable)
                    raise failure(f"HTTP {response.status}: {await _message(response)}")
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(describe(error)) from error


def _path(kind: Kind, key: str) -> str | None:
    parts = key.split("/")
    # Names come from pods that nobody has validated yet, and must not steer the request elsewhere.
    if len(parts) != 1 + kind.namespaced or not all(map(_NAME.fullmatch, parts)):
        return None
    scope = f"/namespaces/{parts[0]}" if kind.namespaced else ""
    return f"{kind.api}{scope}/{kind.plural}/{parts[-1]}"


def _parse(body: bytes | bytearray) -> Json:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = None
    if not isinstance(document, dict):
        raise Unavailable("the API server's answer is not a JSON object")
    return document


async def _message(response: aiohttp.ClientResponse) -> str | None:
    try:
        return text(_parse(await response.read()), "message") or response.reason
    except Unavailable:
        return response.reason
