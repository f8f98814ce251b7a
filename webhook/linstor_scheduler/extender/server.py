"""The /filter, /preempt and /prioritize endpoints. They use whichever of LINSTOR's two calls answered.

With no word from LINSTOR, every node is kept and all score alike.
"""

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from aiohttp import web
from prometheus_client import Counter

from linstor_scheduler.errors import Unavailable
from linstor_scheduler.extender import placement, replicas
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.nodes import Node, Satellites
from linstor_scheduler.extender.protocol import Preemption, Question
from linstor_scheduler.extender.replicas import Copies, VolumeId
from linstor_scheduler.extender.requeue import RefusedPods
from linstor_scheduler.kube.cache import StorageCache, StorageView
from linstor_scheduler.kube.mirror import Mirror
from linstor_scheduler.raw import Json, text
from linstor_scheduler.storage import Volume

log = logging.getLogger(__name__)
T = TypeVar("T")

_COUNTER = Counter("linstor_scheduler_extender_decisions", "Requests, by what was decided", ["verb", "decision"])
DECISIONS = {
    (verb, decision): _COUNTER.labels(verb, decision)
    for verb in ("filter", "preempt", "prioritize")
    for decision in ("applied", "partly-applied", "no-linstor-volume", "linstor-unavailable", "error")
} | {("prioritize", "locality-off"): _COUNTER.labels("prioritize", "locality-off")}


@dataclass(frozen=True)
class Extender:
    cache: StorageCache
    nodes: Mirror[Node]
    linstor: Linstor
    score: placement.Score
    driver: str
    lookup_seconds: float
    refused: RefusedPods | None = None

    async def filter(self, document: object, _: web.Request) -> Json:
        question = Question.parse(document)
        return question.filter_reply(await self._rejections("filter", question))

    async def preempt(self, document: object, _: web.Request) -> Json:
        """Full nodes never reach /filter, so without this, pods are evicted from nodes that it then refuses."""
        preemption = Preemption.parse(document)
        return preemption.reply(await self._rejections("preempt", preemption.question))

    async def prioritize(self, document: object, _: web.Request) -> list[Json]:
        question = Question.parse(document)
        scores = [0] * len(question.names)
        if placement.asks_for(question.pod, placement.NO_LOCALITY):
            DECISIONS["prioritize", "locality-off"].inc()
        elif volumes := await self._volumes("prioritize", question):
            satellites, copies = await self._ask_both(question, _provisioned(volumes))
            _count("prioritize", satellites, copies)
            if copies:
                layout = placement.Layout.of(satellites, copies, list(self.nodes.objects.values()))
                scores = self.score(question.candidates(self.nodes.objects), layout)
                best = [name for name, it in zip(question.names, scores, strict=True) if it == placement.MAX_SCORE]
                log.info("Pod %.320r is closest to its data on %.320r", question.pod_name, best[:5])
        return question.prioritize_reply(scores)

    async def _rejections(self, verb: str, question: Question) -> dict[str, str]:
        volumes = await self._volumes(verb, question)
        if not volumes:
            return {}
        wanted = _provisioned(volumes)
        local_only = placement.asks_for(question.pod, placement.LOCAL_ONLY)
        all_provisioned = all(volume.handle for volume in volumes)
        if local_only:
            satellites, copies = await self._ask_both(question, wanted)
        else:
            satellites, copies = await self._ask_as_needed(question, wanted if all_provisioned else [])
        _count(verb, satellites, copies)
        candidates = question.candidates(self.nodes.objects)
        rejected = placement.judge(
            candidates, satellites, copies, local_only=local_only, all_provisioned=all_provisioned
        )
        kept = len(question.names) - len(rejected)
        level = logging.DEBUG if kept else logging.WARNING
        log.log(level, "To %s, pod %.320r fits %d of %d nodes", verb, question.pod_name, kept, len(question.names))
        if self.refused and satellites and rejected and not kept:
            uid = text(question.pod, "metadata", "uid")
            self.refused.add(question.pod_name, uid, satellites, zip(wanted, copies or [], strict=False))
        elif self.refused:
            self.refused.discard(question.pod_name)
        return rejected

    async def _volumes(self, verb: str, question: Question) -> list[Volume]:
        # The scheduler acts the moment that it sees a claim bound, which may be before our watch does.
        view = StorageView(self.cache, self.lookup_seconds, doubt_unbound=True)
        volumes = await view.ask(lambda storage: replicas.linstor_volumes(question.pod, storage, self.driver))
        if view.failure:
            log.warning("Pod %.320r is judged by cached storage alone: %s", question.pod_name, view.failure)
        if not volumes:
            DECISIONS[verb, "error" if view.failure else "no-linstor-volume"].inc()
        return volumes

    async def _ask_both(
        self, question: Question, wanted: Sequence[VolumeId]
    ) -> tuple[Satellites | None, list[Copies] | None]:
        calls = _or_none(self.linstor.satellites(), question), _or_none(self.linstor.copies(wanted), question)
        satellites, copies = await asyncio.gather(*calls)
        return satellites, copies

    async def _ask_as_needed(
        self, question: Question, wanted: Sequence[VolumeId]
    ) -> tuple[Satellites | None, list[Copies] | None]:
        """Spares LINSTOR its costly view of resources, unless a candidate takes no new ones."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self.linstor.seconds
        satellites = await _or_none(self.linstor.satellites(), question)
        if satellites and satellites.any_closed(question.candidates(self.nodes.objects)):
            return satellites, await _or_none(self.linstor.copies(wanted, deadline - clock()), question)
        return satellites, []


async def _or_none(call: Awaitable[T], question: Question) -> T | None:
    try:
        return await call
    except Unavailable as error:
        log.warning("Pod %.320r is placed without LINSTOR's %s", question.pod_name, error)
        return None


def _provisioned(volumes: Sequence[Volume]) -> list[VolumeId]:
    return [VolumeId.parse(volume.handle) for volume in volumes if volume.handle]


def _count(verb: str, satellites: Satellites | None, copies: list[Copies] | None) -> None:
    if satellites and copies is not None:
        decision = "applied"
    else:
        decision = "partly-applied" if satellites or copies else "linstor-unavailable"
    DECISIONS[verb, decision].inc()
