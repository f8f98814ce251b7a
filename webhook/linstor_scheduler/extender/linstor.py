"""A client of LINSTOR's REST API that fails over, and never keeps the scheduler waiting for long."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from linstor_scheduler.errors import Unavailable
from linstor_scheduler.extender import replicas
from linstor_scheduler.extender.controllers import Controllers
from linstor_scheduler.extender.nodes import Satellites
from linstor_scheduler.extender.pools import Need, Pools, parse_pools
from linstor_scheduler.extender.transport import ANSWERED as ANSWERED
from linstor_scheduler.extender.transport import FAILED as FAILED
from linstor_scheduler.extender.transport import Query, Transport
from linstor_scheduler.raw import Json

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_QUERY_LENGTH = 6000  # HTTP servers commonly stop at 8 KiB of headers
IMPATIENT_SHARE = 0.1
PARALLEL_CALLS = 2  # to one path, which bounds the replies in memory


class Report(NamedTuple):
    nodes: list[Json]
    resources: list[Json]


class Linstor:
    """Every failure is raised as Unavailable.

    The view of resources asks satellites with thin pools live, and can hang while the list of nodes stays quick.
    So each path fails over and backs off by itself.
    """

    def __init__(self, controllers: Controllers, seconds: float) -> None:
        self.seconds = seconds
        self.up, self.asked_at = False, 0.0  # of the last call for the nodes
        self._transport = Transport(controllers)
        self._nodes = _Endpoint(self._transport, controllers.urls, "/v1/nodes", seconds)
        self._view = _Endpoint(self._transport, controllers.urls, "/v1/view/resources", seconds)
        self._pools = _Endpoint(
            self._transport, controllers.urls, "/v1/view/storage-pools", seconds, name_key="storage_pool_name"
        )

    async def aclose(self) -> None:
        for endpoint in self._nodes, self._view, self._pools:
            endpoint.cancel()
        await self._transport.aclose()

    async def satellites(self) -> Satellites:
        self.asked_at = time.monotonic()
        try:
            satellites = await self._nodes.ask((), Satellites.parse)
        except Unavailable:
            self.up = False
            raise
        self.up = True
        return satellites

    async def copies(self, volumes: Sequence[replicas.VolumeId], seconds: float | None = None) -> list[replicas.Copies]:
        """Where each volume is. `seconds` shortens the wait."""
        if not volumes:
            return []
        query = _query("resources", {volume.resource for volume in volumes})
        return await self._view.ask(query, _CopiesOf(tuple(volumes)), seconds)

    async def pools(self, needs: Sequence[Need]) -> Pools:
        """From the controller's cache, as linstor-csi and LINSTOR's own placement read them."""
        if not needs:
            return {}
        names = {name for need in needs for name in need.pools} if all(need.pools for need in needs) else set()
        return await self._pools.ask([("cached", "true"), *_query("storage_pools", names)], parse_pools)

    async def report(self, resources: Collection[str]) -> Report:
        """All nodes and the named resources, as LINSTOR sent them."""
        nodes = await self._nodes.ask((), list)
        return Report(nodes, await self._view.ask(_query("resources", resources), list) if resources else [])


@dataclass(frozen=True)
class _CopiesOf:
    """A parser that equals another for the same volumes, so that their callers share a call."""

    volumes: tuple[replicas.VolumeId, ...]

    def __call__(self, resources: list[Json]) -> list[replicas.Copies]:
        return replicas.copies(self.volumes, resources)


class _Endpoint:
    """One path of the API, on whichever controller answers it."""

    def __init__(
        self, transport: Transport, urls: list[str], path: str, seconds: float, name_key: str = "name"
    ) -> None:
        self._transport, self._path, self._seconds, self._name_key = transport, path, seconds, name_key
        self._urls = urls  # the one that answered last comes first
        self._hanging = False
        self._slots = asyncio.Semaphore(PARALLEL_CALLS)
        self._asking: dict[object, asyncio.Task[Any]] = {}

    def cancel(self) -> None:
        for task in self._asking.values():
            task.cancel()

    async def ask(self, query: Query, parse: Callable[[list[Json]], T], seconds: float | None = None) -> T:
        """Only what `parse` makes of the reply outlives the call. Callers that ask the same share one call.

        The scheduler places one pod at a time, so a full wait for each would stall its queue. After a time-out we
        make one call at a time and wait only briefly, but let it run on: the first to succeed restores the full wait.
        """
        if self._hanging and self._asking:
            raise Unavailable(f"{self._path}: still no answer")
        key = (tuple(query), parse)
        if key not in self._asking:
            self._asking[key] = asyncio.create_task(self._ask_in_turn(query, parse))
            self._asking[key].add_done_callback(lambda _: self._asking.pop(key))
        task = self._asking[key]
        if self._hanging:
            seconds = min(IMPATIENT_SHARE * self._seconds, self._seconds if seconds is None else seconds)
        await asyncio.wait([task], timeout=seconds)
        outcome: T | str = task.result() if task.done() else "still no answer"
        if isinstance(outcome, str):
            raise Unavailable(f"{self._path}: {outcome}")
        return outcome

    async def _ask_in_turn(self, query: Query, parse: Callable[[list[Json]], T]) -> T | str:
        """An answer, or why there is none."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._seconds
        urls, failures, timed_out = self._urls, [], False
        for index, url in enumerate(urls):
            share = 1 if index == len(urls) - 1 else 0.5  # one that hangs must leave time for the others
            try:
                async with asyncio.timeout(share * (deadline - clock())), self._slots:
                    answer = parse(await self._transport.get(url + self._path, query, self._name_key))
            except TimeoutError:
                timed_out = True
                failures.append(f"{url}: no answer in time")
            except Unavailable as error:
                failures.append(f"{url}: {error}")
            else:
                if failures:
                    log.warning("Failed over to %s%s after %s", url, self._path, "; ".join(failures))
                self._urls, self._hanging = urls[index:] + urls[:index], False
                return answer
        if self._urls is urls:  # else a later call has had an answer since this one began
            self._hanging = timed_out
        return "; ".join(failures)


def _query(key: str, names: Collection[str]) -> Query:
    """Asks for these names, or for all when they do not fit in a URL."""
    query = [(key, name) for name in sorted(names)]
    return query if sum(len(f"&{key}={name}") for name in names) <= MAX_QUERY_LENGTH else []
