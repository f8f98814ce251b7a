"""One event for each pod that was placed, written in the background.

kube-scheduler never tells an extender which node it chose, so each pod is read again until it has one. A watch would
have to follow every pod of the cluster, since any scheduler may call the extender.
"""

import asyncio
import logging
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from prometheus_client import Counter

from linstor_scheduler.bounded_json import Selector
from linstor_scheduler.errors import Unavailable
from linstor_scheduler.extender.explanation import LOCALITIES, Decision, Explanation, blind, explain
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.nodes import Node, Satellites
from linstor_scheduler.extender.protocol import POD_FIELDS, is_stored
from linstor_scheduler.extender.volumes import linstor_volumes, provisioned
from linstor_scheduler.kube.cache import StorageCache, StorageView
from linstor_scheduler.kube.client import EVENTS, PODS, Client, Conflict
from linstor_scheduler.kube.mirror import Mirror
from linstor_scheduler.raw import Json, text

log = logging.getLogger(__name__)

PODS_PER_SECOND = 25
FIRST_WAIT, LONGEST_WAIT = 0.2, 10.0
FORGET_SECONDS = 660  # kube-scheduler waits ten minutes for a new volume, and then asks again
MAX_BYTES = 8 * 2**20  # some 2,000 pods in a small cluster, and 180 among 5,000 nodes
MAX_NOTE_BYTES = 1024  # the API server's limit
LOOKUP_SECONDS = 2

_PLACEMENTS = Counter("linstor_scheduler_placements", "Pods that got a node, by where their data is", ["locality"])
PLACEMENTS = {locality: _PLACEMENTS.labels(locality) for locality in LOCALITIES}
_EVENTS = Counter("linstor_scheduler_events", "Events that explain a placement", ["result"])
SENT, FAILED, DROPPED = map(_EVENTS.labels, ("sent", "failed", "dropped"))
_POD = Selector(POD_FIELDS | {"spec": POD_FIELDS["spec"] | {"nodeName": True}})


@dataclass
class _Waiting:
    uid: str
    decision: Decision
    size: int
    since: float = field(default_factory=time.monotonic)
    due: float = field(default_factory=lambda: time.monotonic() + FIRST_WAIT)


class PlacedPods:
    """Give it a Linstor of its own, so that no decision waits behind one of its calls."""

    def __init__(self, client: Client, cache: StorageCache, nodes: Mirror[Node], linstor: Linstor, driver: str) -> None:
        self.satellites = Satellites(())  # the last that a decision saw
        self._client, self._cache, self._nodes, self._linstor, self._driver = client, cache, nodes, linstor, driver
        self._pods: dict[str, _Waiting] = {}  # by `namespace/name`, the oldest first
        self._size = 0
        self._added = asyncio.Event()

    def add(self, key: str, uid: str, decision: Decision) -> None:
        self.take(key, uid)
        if not is_stored(key, uid):
            return
        self._pods[key] = waiting = _Waiting(uid, decision, decision.size)
        self._size += waiting.size
        self._added.set()
        while self._size > MAX_BYTES:
            self._size -= self._pods.pop(next(iter(self._pods))).size
            DROPPED.inc()

    def take(self, key: str, uid: str) -> Decision | None:
        """Forget whichever pod has this name. Gives the decision, if it was about this very pod."""
        if waiting := self._pods.pop(key, None):
            self._size -= waiting.size
        return waiting.decision if waiting and waiting.uid == uid else None

    async def follow(self) -> None:
        while True:
            if not self._pods:
                self._added.clear()
                await self._added.wait()
            await asyncio.sleep(1 / PODS_PER_SECOND)
            await self.visit_next()

    async def visit_next(self) -> None:
        """Look at the pod that is longest overdue, if any is."""
        key = min(self._pods, key=lambda it: self._pods[it].due, default="")
        waiting, now = self._pods.get(key), time.monotonic()
        if not waiting or waiting.due > now:
            return
        waiting.due = now + min(max(now - waiting.since, FIRST_WAIT), LONGEST_WAIT)
        try:
            pod = await self._client.get(PODS, key, _POD)
        except Unavailable as error:
            log.debug("Cannot read pod %r: %s", key, error)
            pod = {"metadata": {"uid": waiting.uid}}  # as if it had no node yet
        if self._pods.get(key) is not waiting:  # it has been decided again
            return
        if pod is None or text(pod, "metadata", "uid") != waiting.uid:
            self.take(key, waiting.uid)
        elif node := text(pod, "spec", "nodeName"):
            self.take(key, waiting.uid)
            await self._record(key, pod, await self._explain(pod, node, waiting.decision))
        elif now - waiting.since > FORGET_SECONDS:
            self.take(key, waiting.uid)
            DROPPED.inc()

    async def _explain(self, pod: Json, node: str, decision: Decision) -> Explanation:
        if decision.failure:
            return blind(node, decision.failure)
        view = StorageView(self._cache, LOOKUP_SECONDS, doubt_unbound=True)
        volumes = await view.ask(lambda storage: linstor_volumes(pod, storage, self._driver))
        # Volumes that were made since, or those of a pod that had only one node to go to and so was never scored.
        unseen = [volume for volume in provisioned(volumes) if volume not in decision.copies]
        with suppress(Unavailable):
            decision.copies.update(zip(unseen, await self._linstor.copies(unseen), strict=True))
        return explain(node, volumes, decision, self.satellites, self._nodes.objects)

    async def _record(self, key: str, pod: Json, explanation: Explanation) -> None:
        try:
            await self._client.create(EVENTS, text(pod, "metadata", "namespace"), _event(pod, explanation))
        except Conflict:  # another replica of the extender was asked about this pod too
            return
        except Unavailable as error:
            FAILED.inc()
            log.warning("Cannot write the event of pod %r: %s", key, error)
        else:
            SENT.inc()
        PLACEMENTS[explanation.locality].inc()
        log.log(logging.WARNING if explanation.warning else logging.INFO, "Pod %r: %r", key, explanation.message)


def _event(pod: Json, explanation: Explanation) -> Json:
    regarding = {key: text(pod, "metadata", key) for key in ("namespace", "name", "uid")}
    return {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": f"linstor-placement.{regarding['uid']}"},
        "regarding": {"apiVersion": "v1", "kind": "Pod"} | regarding,
        "eventTime": datetime.now(UTC).isoformat(timespec="microseconds"),
        "reportingController": "linstor-scheduler-extender",
        "reportingInstance": socket.gethostname()[:128],
        "action": "Scheduling",
        "type": "Warning" if explanation.warning else "Normal",
        "reason": explanation.reason,
        "note": explanation.message.encode(errors="replace")[:MAX_NOTE_BYTES].decode(errors="ignore"),
    }
