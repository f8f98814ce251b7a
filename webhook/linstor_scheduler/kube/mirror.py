"""A compact copy of every object of one kind, kept up to date by list and watch."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Iterable
from contextlib import aclosing
from typing import Any, Generic, TypeVar

from prometheus_client import Counter, Gauge

from linstor_scheduler.errors import Unavailable
from linstor_scheduler.kube.client import Client, Kind
from linstor_scheduler.raw import Json, items, text

log = logging.getLogger(__name__)
T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.2, 5.0
SHORTEST_WATCH = 1.0

OBJECTS = Gauge("linstor_scheduler_cache_objects", "Objects in the cache", ["resource"])
CURRENT = Gauge("linstor_scheduler_cache_current", "1 while the cache follows the API server", ["resource"])
LIVE_READS = Counter("linstor_scheduler_live_reads", "Reads that the cache could not answer", ["resource"])


class Mirror(Generic[T]):
    def __init__(self, client: Client, kind: Kind, parse: Callable[[Json], T]) -> None:
        self.objects: dict[str, T] = {}  # by `name` or `namespace/name`
        self.filled = asyncio.Event()
        self.current = False  # false from a failure until the next full list, when changes may go unseen
        self._client, self._kind, self._parse = client, kind, parse
        self._pause = FIRST_PAUSE
        self._live_reads = LIVE_READS.labels(kind.plural)
        OBJECTS.labels(kind.plural).set_function(lambda: len(self.objects))
        CURRENT.labels(kind.plural).set_function(lambda: self.current)

    async def follow(self) -> None:
        while True:
            try:
                # List again after any failure: an API server that comes back may have a different history.
                self.objects, version = await self._list()
                log.info("Listed %d %s", len(self.objects), self._kind.plural)
                self.current = True
                self.filled.set()
                while True:
                    version = await self._watch(version)
            except Unavailable as error:
                self.current = False
                log.warning("Cannot follow %s, will list them again: %s", self._kind.plural, error)
                await asyncio.sleep(self._pause * random.uniform(0.5, 1))
                self._pause = min(2 * self._pause, LONGEST_PAUSE)

    async def read(self, key: str) -> T | None:
        """Ask the API server. The answer is not kept, since it could overwrite a newer event."""
        self._live_reads.inc()
        found = await self._client.get(self._kind, key)
        return None if found is None else self._parse(found)

    async def read_all(self) -> list[T]:
        self._live_reads.inc()
        objects, _ = await self._list()
        return list(objects.values())

    async def _list(self) -> tuple[dict[str, T], str]:
        objects: dict[str, T] = {}
        version = ""
        async for page in self._client.pages(self._kind):
            objects.update((self._key(item), self._parse(item)) for item in items(page, "items"))
            version = text(page, "metadata", "resourceVersion")
        return objects, version

    async def _watch(self, version: str) -> str:
        started = time.monotonic()
        try:
            async with aclosing(self._client.events(self._kind, version)) as events:
                async for event in events:
                    changed = event.get("object", {})
                    if event.get("type") == "DELETED":
                        self.objects.pop(self._key(changed), None)
                    elif event.get("type") in ("ADDED", "MODIFIED"):
                        self.objects[self._key(changed)] = self._parse(changed)
                    version = text(changed, "metadata", "resourceVersion") or version
        finally:
            if lasted := time.monotonic() - started >= SHORTEST_WATCH:
                self._pause = FIRST_PAUSE
        if not lasted:  # going straight on could be a busy loop
            raise Unavailable("the watch ended at once")
        return version

    def _key(self, item: Json) -> str:
        name = text(item, "metadata", "name")
        return f"{text(item, 'metadata', 'namespace')}/{name}" if self._kind.namespaced else name


async def follow_all(mirrors: Iterable[Mirror[Any]]) -> None:
    async with asyncio.TaskGroup() as tasks:
        for mirror in mirrors:
            tasks.create_task(mirror.follow())


async def all_filled(mirrors: Iterable[Mirror[Any]]) -> None:
    for mirror in mirrors:
        await mirror.filled.wait()
