"""A server process's life: logs, signals, background work and the exit code."""

import asyncio
import gc
import logging
import resource
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from linstor_scheduler.errors import CannotStart

log = logging.getLogger(__name__)


class Lifetime:
    """Ready, then draining, then stopped. Create it in the task that a signal is to stop."""

    def __init__(self, shutdown_delay: float) -> None:
        self.ready = False
        self.draining = False
        self._shutdown_delay = shutdown_delay
        self._task = asyncio.current_task()
        self.take_signals()

    def take_signals(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._drain, self._shutdown_delay)
        loop.add_signal_handler(signal.SIGINT, self._drain, 0)

    async def serve_until_stopped(self, handicap: str = "") -> None:
        self.ready = True
        if handicap:
            log.error("Serving, but %s", handicap)
        else:
            log.info("Ready")
        await asyncio.Future()

    def _drain(self, delay: float) -> None:
        # Callers learn of a terminating pod a little after it does, so it has to keep answering.
        delay = delay if self.ready else 0
        log.info("Stopping in %g s", delay)
        self.ready, self.draining = False, True
        asyncio.get_running_loop().call_later(delay, self._stop)

    def _stop(self) -> None:
        if self._task and not self._task.cancelling():
            self._task.cancel()


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run endless work beside a block. If the work ends, so does the block, with the work's error if it has one."""
    owner = asyncio.current_task()
    assert owner is not None

    def stop_owner(_: object) -> None:
        owner.cancel()

    task = asyncio.create_task(work)
    task.add_done_callback(stop_owner)
    try:
        yield
    finally:
        task.remove_done_callback(stop_owner)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def run(program: str, serve: Callable[[Lifetime], Awaitable[None]], *, verbose: bool, shutdown_delay: float = 0) -> int:
    async def live() -> None:
        await serve(Lifetime(shutdown_delay))

    # A large request allocates objects by the ten thousand, and each full collection walks every imported module.
    gc.freeze()
    gc.set_threshold(50_000)
    # A soft limit of 1,024 files would end accepting before the limit on connections could make room.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))
    # Each routed pod is logged. The logging HOWTO's switches keep a record from gathering what the format leaves out.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger(__package__).setLevel(logging.DEBUG if verbose else logging.INFO)
    try:
        with suppress(asyncio.CancelledError):
            asyncio.run(live())
    except CannotStart as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 2
    return 0
