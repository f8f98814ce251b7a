"""The decision applied to the live cluster, with its warnings, logs and counts."""

import logging
from dataclasses import dataclass

from prometheus_client import Counter

from linstor_scheduler.admission.decision import Decide, Decision
from linstor_scheduler.admission.review import Review
from linstor_scheduler.kube.cache import StorageCache, StorageView

log = logging.getLogger(__name__)

_COUNTER = Counter("linstor_scheduler_admission_decisions", "Reviews, by what was decided", ["decision"])
DECISIONS = {decision: _COUNTER.labels(decision) for decision in (*Decision, "not-a-new-pod", "error")}
MAX_WARNINGS = 5


@dataclass(frozen=True)
class Router:
    cache: StorageCache
    decide: Decide
    driver: str
    scheduler: str

    async def route(self, review: Review, seconds: float, warnings: list[str]) -> str | None:
        """The scheduler to give the pod, if any. Adds to `warnings` what its creator should know."""
        pod = review.pod_name
        view = StorageView(self.cache, seconds)
        verdict = await view.ask(lambda storage: self.decide(review.spec, review.namespace, storage, self.driver))
        if verdict.decision is Decision.ROUTED:
            DECISIONS[verdict.decision].inc()
            log.info("Pod %.320r goes to scheduler %s", pod, self.scheduler)
            return self.scheduler
        if view.failure:
            DECISIONS["error"].inc()
            log.error("Pod %.320r is left alone, because its storage could not be read: %s", pod, view.failure)
            warnings.append(f"could not read the pod's storage, so it does not get scheduler {self.scheduler}")
            return None
        DECISIONS[verdict.decision].inc()
        log.debug("Pod %.320r is left alone: %s", pod, verdict.decision)
        for claim in verdict.missing_claims[:MAX_WARNINGS]:
            log.info("Pod %.320r is left alone, because claim %.260r does not exist", pod, claim)
            warnings.append(f"claim {claim[:253]!a} does not exist, so the pod does not get scheduler {self.scheduler}")
        return None
