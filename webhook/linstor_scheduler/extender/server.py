"""The /filter and /prioritize endpoints. With no word from LINSTOR, every node is kept and all score alike."""

import logging
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import Counter

from linstor_scheduler.errors import Unavailable
from linstor_scheduler.extender import placement, replicas
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.nodes import Node, Satellite, Satellites
from linstor_scheduler.extender.protocol import Question
from linstor_scheduler.kube.cache import StorageCache, StorageView
from linstor_scheduler.kube.mirror import Mirror
from linstor_scheduler.raw import Json

log = logging.getLogger(__name__)

_COUNTER = Counter("linstor_scheduler_extender_decisions", "Requests, by what was decided", ["verb", "decision"])
DECISIONS = {
    (verb, decision): _COUNTER.labels(verb, decision)
    for verb in ("filter", "prioritize")
    for decision in ("applied", "no-linstor-volume", "linstor-unavailable", "error")
} | {("prioritize", "locality-off"): _COUNTER.labels("prioritize", "locality-off")}


@dataclass(frozen=True)
class Extender:
    cache: StorageCache
    nodes: Mirror[Node]
    linstor: Linstor
    score: placement.Score
    driver: str
    lookup_seconds: float

    async def filter(self, document: object, _: web.Request) -> Json:
        question = Question.parse(document)
        local_only = placement.asks_for(question.pod, placement.LOCAL_ONLY)
        layout = await self._layout("filter", question, with_replicas=local_only)
        if layout is None:
            return question.filter_reply({})
        rejected = placement.rejections(question.candidates(self.nodes.objects), layout, local_only=local_only)
        kept = len(question.names) - len(rejected)
        level = logging.DEBUG if kept else logging.WARNING
        log.log(level, "Pod %.320r fits %d of %d nodes", question.pod_name, kept, len(question.names))
        return question.filter_reply(rejected)

    async def prioritize(self, document: object, _: web.Request) -> list[Json]:
        question = Question.parse(document)
        scores = [0] * len(question.names)
        if placement.asks_for(question.pod, placement.NO_LOCALITY):
            DECISIONS["prioritize", "locality-off"].inc()
        elif layout := await self._layout("prioritize", question, with_replicas=True):
            scores = self.score(question.candidates(self.nodes.objects), layout)
            best = [name for name, score in zip(question.names, scores, strict=True) if score == placement.MAX_SCORE]
            log.info("Pod %.320r is closest to its data on %.320r", question.pod_name, best[:5])
        return question.prioritize_reply(scores)

    async def _layout(self, verb: str, question: Question, *, with_replicas: bool) -> placement.Layout | None:
        """Where the pod's data is, or None if we have nothing to say about this pod."""
        # The scheduler acts the moment that it sees a claim bound, which may be before our watch does.
        view = StorageView(self.cache, self.lookup_seconds, doubt_unbound=with_replicas)
        volumes = await view.ask(lambda storage: replicas.linstor_volumes(question.pod, storage, self.driver))
        if view.failure:
            log.warning("Pod %.320r is judged by cached storage alone: %s", question.pod_name, view.failure)
        if not volumes:
            DECISIONS[verb, "error" if view.failure else "no-linstor-volume"].inc()
            return None
        wanted = [replicas.VolumeId.parse(volume.handle) for volume in volumes if volume.handle and with_replicas]
        try:
            report = await self.linstor.report({volume.resource for volume in wanted})
        except Unavailable as error:
            DECISIONS[verb, "linstor-unavailable"].inc()
            log.warning("Cannot %s nodes for pod %.320r without LINSTOR: %s", verb, question.pod_name, error)
            return None
        DECISIONS[verb, "applied"].inc()
        return placement.Layout(
            satellites=Satellites(map(Satellite.parse, report.nodes)),
            holders=replicas.holders(wanted, report.resources),
            nodes=list(self.nodes.objects.values()),
        )
