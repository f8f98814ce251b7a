"""What LINSTOR says about one pod's storage. Each of its calls may fail by itself."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from linstor_scheduler.errors import Unavailable
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.nodes import Node, Satellites
from linstor_scheduler.extender.pools import Need, Pools
from linstor_scheduler.extender.replicas import Copies, VolumeId

T = TypeVar("T")


@dataclass
class Facts:
    """None stands for a call that failed, and an empty value for one that was not needed."""

    satellites: Satellites | None = None
    copies: list[Copies] | None = None
    pools: Pools | None = None
    failures: list[str] = field(default_factory=list)

    @property
    def decision(self) -> str:
        if not self.failures:
            return "applied"
        return "partly-applied" if self.satellites or self.copies or self.pools else "linstor-unavailable"

    async def noting(self, call: Awaitable[T]) -> T | None:
        try:
            return await call
        except Unavailable as error:
            self.failures.append(f"LINSTOR's {error}")
            return None


async def gather(linstor: Linstor, volumes: Sequence[VolumeId], needs: Sequence[Need]) -> Facts:
    facts = Facts()
    calls = linstor.satellites(), linstor.copies(volumes), linstor.pools(needs)
    answers = await asyncio.gather(facts.noting(calls[0]), facts.noting(calls[1]), facts.noting(calls[2]))
    facts.satellites, facts.copies, facts.pools = answers
    return facts


async def gather_as_needed(linstor: Linstor, volumes: Sequence[VolumeId], candidates: Sequence[Node]) -> Facts:
    """Spares LINSTOR its costly view of resources, unless a candidate takes no new ones."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + linstor.seconds
    facts = Facts(copies=[], pools={})
    facts.satellites = await facts.noting(linstor.satellites())
    if facts.satellites and facts.satellites.any_closed(candidates):
        facts.copies = await facts.noting(linstor.copies(volumes, deadline - clock()))
    return facts
