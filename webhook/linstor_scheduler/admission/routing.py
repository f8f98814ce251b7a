"""The decision applied to the live cluster, with its warnings, logs and counts."""

import asyncio
import logging
from dataclasses import dataclass, field

from prometheus_client import Counter

from linstor_scheduler.admission.decision import Decide, Decision, Verdict
from linstor_scheduler.admission.review import Review
from linstor_scheduler.kube.cache import StorageCache, StorageView
from linstor_scheduler.raw import items

log = logging.getLogger(__name__)

_COUNTER = Counter("linstor_scheduler_admission_decisions", "Reviews, by what was decided", ["decision"])
DECISIONS = {decision: _COUNTER.labels(decision) for decision in (*Decision, "not-a-new-pod", "error")}
MAX_WARNINGS = 5
MANY_VOLUMES = 100  # deciding such a pod once more in vain would cost more than kopf does
LOG_DELAY = 0.1  # lines written together, after their answers, take much less of the rate of pods


@dataclass(frozen=True)
class Router:
    cache: StorageCache
    decide: Decide
    driver: str
    scheduler: str
    _unlogged: list[str] = field(default_factory=list, init=False, compare=False)

    def from_cache(self, review: Review) -> Verdict | None:
        """The verdict, if it needs neither a live read nor a warning. Nothing is logged or counted yet."""
        if len(items(review.spec, "volumes")) > MANY_VOLUMES:
            return None
        view = StorageView(self.cache, 0)
        verdict = self.decide(review.spec, review.namespace, view, self.driver)
        return None if view.in_doubt or verdict.missing_claims else verdict

    async def route(self, review: Review, seconds: float, warnings: list[str]) -> str | None:
        """The scheduler to give the pod, if any. Adds to `warnings` what its creator should know."""
        view = StorageView(self.cache, seconds)
        verdict = await view.ask(lambda storage: self.decide(review.spec, review.namespace, storage, self.driver))
        pod = review.pod_name
        if view.failure and verdict.decision is not Decision.ROUTED:
            DECISIONS["error"].inc()
            log.error("Pod %.320r is left alone, because its storage could not be read: %s", pod, view.failure)
            warnings.append(f"could not read the pod's storage, so it does not get scheduler {self.scheduler}")
            return None
        self.record(review, verdict)
        if verdict.decision is Decision.ROUTED:
            return self.scheduler
        for claim in verdict.missing_claims[:MAX_WARNINGS]:
            log.info("Pod %.320r is left alone, because claim %.260r does not exist", pod, claim[:260])
            warnings.append(f"claim {claim[:253]!a} does not exist, so the pod does not get scheduler {self.scheduler}")
        return None

    def record(self, review: Review, verdict: Verdict) -> None:
        DECISIONS[verdict.decision].inc()
        if verdict.decision is Decision.ROUTED:
            if not self._unlogged:
                asyncio.get_running_loop().call_later(LOG_DELAY, self.log_routed)
            self._unlogged.append(review.pod_name)
        else:
            log.debug("Pod %.320r is left alone: %s", review.pod_name, verdict.decision)

    def log_routed(self) -> None:
        for pod in self._unlogged:
            log.info("Pod %.320r goes to scheduler %s", pod, self.scheduler)
        self._unlogged.clear()
