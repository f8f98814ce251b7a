"""A client of LINSTOR's REST API that fails over, and never keeps the scheduler waiting for long."""

import asyncio
import logging
from collections.abc import Collection
from typing import NamedTuple

import aiohttp
import orjson
from prometheus_client import Counter

from linstor_scheduler.errors import Unavailable, describe
from linstor_scheduler.extender.controllers import Controllers
from linstor_scheduler.raw import Json, text

log = logging.getLogger(__name__)

MAX_QUERY_LENGTH = 6000  # HTTP servers commonly stop at 8 KiB of headers
IMPATIENT_SHARE = 0.1

_CALLS = Counter("linstor_scheduler_linstor_calls", "Calls to LINSTOR controllers", ["result"])
ANSWERED, FAILED = _CALLS.labels("answered"), _CALLS.labels("failed")


class Report(NamedTuple):
    nodes: list[Json]
    resources: list[Json]


class Linstor:
    def __init__(self, controllers: Controllers, seconds: float) -> None:
        self._urls = controllers.urls  # the one that answered last comes first
        self._credentials = controllers.credentials
        self._seconds = seconds
        self._session = aiohttp.ClientSession(headers={"User-Agent": "linstor-scheduler"})
        self._hanging = False
        self._asking: set[asyncio.Task[Report | str]] = set()

    async def aclose(self) -> None:
        for task in self._asking:
            task.cancel()
        await self._session.close()

    async def report(self, resources: Collection[str]) -> Report:
        """All nodes and the named resources, in at most two calls to a controller. Raises Unavailable.

        The scheduler places one pod at a time, so a full wait for each would stall its queue. After a time-out we
        wait only briefly, but let the calls run on: the first that succeeds restores the full wait.
        """
        task = asyncio.create_task(self._ask_in_turn(resources))
        self._asking.add(task)
        task.add_done_callback(self._asking.discard)
        await asyncio.wait([task], timeout=IMPATIENT_SHARE * self._seconds if self._hanging else None)
        outcome = task.result() if task.done() else "still no answer"
        if isinstance(outcome, str):
            raise Unavailable(outcome)
        return outcome

    async def _ask_in_turn(self, resources: Collection[str]) -> Report | str:
        """A report, or why there is none."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._seconds
        urls, failures, timed_out = self._urls, [], False
        for index, url in enumerate(urls):
            share = 1 if index == len(urls) - 1 else 0.5  # one that hangs must leave time for the others
            try:
                async with asyncio.timeout(share * (deadline - clock())):
                    report = await self._ask(url, resources)
            except TimeoutError:
                timed_out = True
                failures.append(f"{url}: no answer in time")
            except Unavailable as error:
                failures.append(f"{url}: {error}")
            else:
                if failures:
                    log.warning("Failed over to %s after %s", url, "; ".join(failures))
                self._urls, self._hanging = urls[index:] + urls[:index], False
                return report
        if self._urls is urls:  # else a later call has had an answer since this one began
            self._hanging = timed_out
        return "; ".join(failures)

    async def _ask(self, url: str, resources: Collection[str]) -> Report:
        nodes = await self._get(f"{url}/v1/nodes", [])
        if not resources:
            return Report(nodes, [])
        query = [("resources", name) for name in sorted(resources)]
        fits = sum(len(f"&{key}={name}") for key, name in query) <= MAX_QUERY_LENGTH
        return Report(nodes, await self._get(f"{url}/v1/view/resources", query if fits else []))

    async def _get(self, url: str, query: list[tuple[str, str]]) -> list[Json]:
        headers, tls = self._credentials.current()
        counter = FAILED
        try:
            async with self._session.get(url, params=query, headers=headers, ssl=tls) as response:
                entries = _entries(await response.read())
            if response.status != 200:
                reason = text(entries[0], "message") if entries else response.reason
                raise Unavailable(f"HTTP {response.status}: {reason!r:.200}")
            if entries is None or not all(text(entry, "name") for entry in entries):
                raise Unavailable("the answer is not a list of named objects")
            counter = ANSWERED
            return entries
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(describe(error)) from error
        finally:
            counter.inc()


def _entries(body: bytes) -> list[Json] | None:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        return None
    return document if isinstance(document, list) else None
