"""Whether LINSTOR answers: at start, while no pod asks, and for `--check`."""

import asyncio
import logging
import time

from prometheus_client import Gauge

from linstor_scheduler.errors import Unavailable
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.pools import Need
from linstor_scheduler.extender.replicas import VolumeId

log = logging.getLogger(__name__)

POLL_SECONDS = 2
IDLE_SECONDS = 30

UP = Gauge("linstor_scheduler_linstor_up", "1 if LINSTOR answered the last call for its nodes")


async def problem(linstor: Linstor) -> str:
    """Why LINSTOR's list of nodes cannot be had, or nothing."""
    try:
        await linstor.satellites()
    except Unavailable as error:
        return f"LINSTOR's {error}"
    return ""


async def follow(linstor: Linstor) -> None:
    """Keeps the metric `linstor_up` true in a cluster where no pod is being placed."""
    UP.set_function(lambda: linstor.up)
    while True:
        await asyncio.sleep(POLL_SECONDS)
        was_up = linstor.up
        if not was_up or time.monotonic() - linstor.asked_at > IDLE_SECONDS:
            found = await problem(linstor)
            if found and was_up:
                log.error("Pods will be placed blind, with no answer from %s", found)
            elif not found and not was_up:
                log.info("LINSTOR answers again")


async def check(linstor: Linstor) -> str:
    """Make each kind of call that a placement makes, and say what was found. Raises Unavailable."""
    satellites = await linstor.satellites()
    await linstor.copies([VolumeId("linstor-scheduler-check")])
    pools = await linstor.pools([Need(frozenset(), False, ())])
    online = sum(satellite.online for satellite in satellites)
    if not online:
        raise Unavailable("/v1/nodes: no satellite is online")
    return f"LINSTOR answers: {online} satellites are online, and {len(pools)} have storage"
