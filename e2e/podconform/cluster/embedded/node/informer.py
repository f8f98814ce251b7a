"""A copy of the API server's objects of one kind, kept fresh by a watch."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from podconform.common.objects import Json, name_of
from podconform.kube.api import Api, ApiError

_RETRY_SECONDS = 0.25


def in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


class Informer:
    """`on_change(obj, gone)` is called in the informer's own thread, after the copy has changed."""

    def __init__(
        self, api: Api, kind: str, on_change: Callable[[Json, bool], None] = lambda *_: None, fields: str = ""
    ) -> None:
        self._api, self._kind, self._fields, self._on_change = api, kind, fields, on_change
        self._objects: dict[tuple[str, str], Json] = {}

    def find(self, namespace: str, name: str) -> Json | None:
        return self._objects.get((namespace, name))

    def all(self) -> list[Json]:
        return list(self._objects.copy().values())

    def within(self, namespace: str) -> list[Json]:
        return [obj for key, obj in self._objects.copy().items() if key[0] == namespace]

    def follow(self) -> None:
        while True:
            with suppress(ApiError):  # the API server is starting, or starting again
                self._list_and_watch()
            time.sleep(_RETRY_SECONDS)

    def _list_and_watch(self) -> None:
        listing = self._api.request("GET", self._api.path(self._kind), query={"fieldSelector": self._fields}).json()
        type_meta = {"apiVersion": listing["apiVersion"], "kind": self._kind}
        present = {item["metadata"]["uid"]: type_meta | item for item in listing["items"] or []}
        for obj in [obj for obj in self._objects.values() if obj["metadata"]["uid"] not in present]:
            self._record(obj, gone=True)
        for obj in present.values():
            self._record(obj, gone=False)
        for event in self._api.watch(self._kind, fields=self._fields, since=listing["metadata"]["resourceVersion"]):
            if event["type"] == "ERROR":
                return
            self._record(event["object"], gone=event["type"] == "DELETED")

    def _record(self, obj: Json, *, gone: bool) -> None:
        key = obj["metadata"]["namespace"], name_of(obj)
        if gone:
            self._objects.pop(key, None)
        else:
            self._objects[key] = obj
        self._on_change(obj, gone)
