"""The /filter, /preempt and /prioritize endpoints. They use whichever of LINSTOR's calls answered.

With no word from LINSTOR, every node is kept and all score alike, unless the pod may only run beside its data.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import Counter

from linstor_scheduler.extender import facts, placement, pools
from linstor_scheduler.extender.events import PlacedPods
from linstor_scheduler.extender.explanation import MAX_FAILURE_LENGTH, Decision, Verdicts
from linstor_scheduler.extender.facts import Facts
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.nodes import MAX_NAME_LENGTH, Node
from linstor_scheduler.extender.protocol import Preemption, Question
from linstor_scheduler.extender.requeue import RefusedPods
from linstor_scheduler.extender.volumes import PodVolume, linstor_volumes, provisioned
from linstor_scheduler.kube.cache import StorageCache, StorageView
from linstor_scheduler.kube.mirror import Mirror
from linstor_scheduler.raw import Json

log = logging.getLogger(__name__)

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
    refused: RefusedPods
    placed: PlacedPods

    async def filter(self, document: object, _: web.Request) -> Json:
        question = Question.parse(document)
        self.placed.take(question.pod_name, question.uid)  # an earlier attempt came to nothing
        volumes, known = await self._learn("filter", question)
        rejected = self._rejections("filter", question, volumes, known)
        if len(rejected) < len(question.names):
            self._remember(question, volumes, known, rejected)
        return question.filter_reply(rejected)

    async def preempt(self, document: object, _: web.Request) -> Json:
        """Full nodes never reach /filter, so without this, pods are evicted from nodes that it then refuses."""
        preemption = Preemption.parse(document)
        volumes, known = await self._learn("preempt", preemption.question)
        return preemption.reply(self._rejections("preempt", preemption.question, volumes, known))

    async def prioritize(self, document: object, _: web.Request) -> list[Json]:
        question = Question.parse(document)
        scores = [0] * len(question.names)
        if placement.asks_for(question.pod, placement.NO_LOCALITY):
            DECISIONS["prioritize", "locality-off"].inc()
            return question.prioritize_reply(scores)
        volumes, known = await self._learn("prioritize", question)
        if known.copies or known.pools:
            room = placement.room_points(_needs(question, volumes), known.pools or {})
            layout = placement.Layout.of(known.satellites, known.copies or [], list(self.nodes.objects.values()), room)
            scores = self.score(question.candidates(self.nodes.objects), layout)
        self._remember(question, volumes, known, {})
        return question.prioritize_reply(scores)

    async def _learn(self, verb: str, question: Question) -> tuple[list[PodVolume], Facts]:
        # The scheduler acts the moment that it sees a claim bound, which may be before our watch does.
        view = StorageView(self.cache, self.lookup_seconds, doubt_unbound=True)
        volumes = await view.ask(
            lambda storage: linstor_volumes(question.pod, storage, self.driver, self.cache.volumes.objects.values())
        )
        if volumes:
            known = await self._ask_linstor(verb, question, volumes)
            DECISIONS[verb, known.decision].inc()
        else:
            known = Facts()
            DECISIONS[verb, "error" if view.failure else "no-linstor-volume"].inc()
        if view.failure:
            known.failures.append(f"the API server, about the pod's claims: {view.failure}")
        for failure in known.failures:
            log.warning("Pod %.320r is judged without an answer from %s", question.pod_name, failure)
        return volumes, known

    async def _ask_linstor(self, verb: str, question: Question, volumes: Sequence[PodVolume]) -> Facts:
        wanted, needs = provisioned(volumes), _needs(question, volumes)
        if verb == "prioritize" or placement.asks_for(question.pod, placement.LOCAL_ONLY):
            return await facts.gather(self.linstor, wanted, needs)
        if len(wanted) < len(volumes):  # a new volume rules out every flagged node, wherever the others are
            return await facts.gather(self.linstor, [], [need for need in needs if need.local])
        return await facts.gather_as_needed(self.linstor, wanted, question.candidates(self.nodes.objects))

    def _rejections(self, verb: str, question: Question, volumes: Sequence[PodVolume], known: Facts) -> dict[str, str]:
        if not (volumes or known.failures):
            return {}
        wanted, needs = provisioned(volumes), _needs(question, volumes)
        local_only = placement.asks_for(question.pod, placement.LOCAL_ONLY)
        candidates = question.candidates(self.nodes.objects)
        rejected = placement.judge(
            candidates, known, needs, local_only=local_only, all_provisioned=len(wanted) == len(volumes)
        )
        kept = len(question.names) - len(rejected)
        level = logging.DEBUG if kept else logging.WARNING
        log.log(level, "To %s, pod %.320r fits %d of %d nodes", verb, question.pod_name, kept, len(question.names))
        if rejected and not kept:
            copies = [None] * len(wanted) if known.copies is None else known.copies
            self.refused.add(question.pod_name, question.uid, known.satellites, zip(wanted, copies, strict=False))
        else:
            self.refused.discard(question.pod_name)
        return rejected

    def _remember(
        self, question: Question, volumes: Sequence[PodVolume], known: Facts, rejected: dict[str, str]
    ) -> None:
        """Keep what the pod's event will need. The scores' request adds to the filter's."""
        if not (volumes or known.failures):
            return
        locality_off = placement.asks_for(question.pod, placement.NO_LOCALITY)
        decision = self.placed.take(question.pod_name, question.uid)
        new = frozenset(volume.name[:MAX_NAME_LENGTH] for volume in volumes if not volume.id)
        decision = decision or Decision(Verdicts(question.names, rejected), locality_off=locality_off, new=new)
        decision.copies.update(zip(provisioned(volumes), known.copies or [], strict=False))
        decision.failure = decision.failure or "; ".join(known.failures)[:MAX_FAILURE_LENGTH]
        self.placed.satellites = known.satellites or self.placed.satellites
        self.placed.add(question.pod_name, question.uid, decision)


def _needs(question: Question, volumes: Sequence[PodVolume]) -> list[pools.Need]:
    needs = (volume.need for volume in volumes if volume.need)
    return pools.combine(needs, local=placement.asks_for(question.pod, placement.LOCAL_ONLY))
