"""Has kube-scheduler try a refused pod again once LINSTOR says something new.

A change in LINSTOR is no cluster event, so the pod would wait for the scheduler's periodic retry. An update of the pod
is one. Its `status` subresource accepts annotations, and every scheduler may already patch that.
"""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from prometheus_client import Counter

from linstor_scheduler.errors import Unavailable
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.nodes import Satellites
from linstor_scheduler.extender.protocol import is_stored
from linstor_scheduler.extender.replicas import Copies, VolumeId
from linstor_scheduler.kube.client import PODS, Client, NotFound

log = logging.getLogger(__name__)

ANNOTATION = "linstor-scheduler.linbit.com/requeued-at"
POLL_SECONDS = 2
FORGET_SECONDS = 360  # the scheduler asks again about a pod that is still pending within five and a half minutes
MAX_PODS = 2000
MAX_VOLUMES_PER_POD = 16
VOLUMES_PER_CALL = 100  # their names fit in one query

REQUEUES = Counter("linstor_scheduler_requeues", "Refused pods that were handed back to the scheduler", ["result"])
SENT, FAILED = REQUEUES.labels("sent"), REQUEUES.labels("failed")


class _Refusal(NamedTuple):
    """Hashes of what LINSTOR said when the pod was refused."""

    uid: str
    satellites: int | None
    copies: dict[VolumeId, int]
    time: float


class RefusedPods:
    def __init__(self, client: Client, linstor: Linstor) -> None:
        self._client, self._linstor = client, linstor
        self._pods: dict[str, _Refusal] = {}  # by `namespace/name`, the oldest first

    def add(
        self, key: str, uid: str, satellites: Satellites | None, copies: Iterable[tuple[VolumeId, Copies | None]]
    ) -> None:
        """None stands for an answer that did not come, so any answer is news."""
        self.discard(key)
        if not is_stored(key, uid):
            return
        if len(self._pods) >= MAX_PODS:
            self.discard(next(iter(self._pods)))
        hashes = {volume: hash(found) for volume, found in list(copies)[:MAX_VOLUMES_PER_POD]}
        self._pods[key] = _Refusal(uid, satellites.fingerprint if satellites else None, hashes, time.monotonic())

    def discard(self, key: str) -> None:
        self._pods.pop(key, None)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.poll()

    async def poll(self) -> None:
        """Calls LINSTOR only while a pod waits."""
        since = time.monotonic() - FORGET_SECONDS
        self._pods = {key: refusal for key, refusal in self._pods.items() if refusal.time > since}
        waiting = dict(self._pods)
        if not waiting:
            return
        try:
            satellites = (await self._linstor.satellites()).fingerprint
        except Unavailable as error:
            log.debug("Cannot look after refused pods: %s", error)
            return
        copies = await self._hash_copies(list({volume for it in waiting.values() for volume in it.copies}))
        for key, refusal in waiting.items():
            moved = any(copies.get(volume, before) != before for volume, before in refusal.copies.items())
            if (moved or refusal.satellites != satellites) and self._pods.get(key) is refusal:
                await self._requeue(key, refusal)

    async def _hash_copies(self, volumes: Sequence[VolumeId]) -> dict[VolumeId, int]:
        """Of as many volumes as LINSTOR answers for."""
        hashes: dict[VolumeId, int] = {}
        try:
            for start in range(0, len(volumes), VOLUMES_PER_CALL):
                batch = volumes[start : start + VOLUMES_PER_CALL]
                hashes.update(zip(batch, map(hash, await self._linstor.copies(batch)), strict=True))
        except Unavailable as error:
            log.debug("Cannot look after the replicas of refused pods: %s", error)
        return hashes

    async def _requeue(self, key: str, refusal: _Refusal) -> None:
        # A pod that fails here is left to the scheduler's periodic retry, which also brings it back to us.
        self.discard(key)
        # With the UID, the API server refuses the patch for a later pod of the same name.
        metadata = {"uid": refusal.uid, "annotations": {ANNOTATION: datetime.now(UTC).isoformat()}}
        try:
            await self._client.patch_status(PODS, key, {"metadata": metadata})
        except NotFound:
            log.debug("Pod %r is gone", key)
        except Unavailable as error:
            FAILED.inc()
            log.warning("Cannot have pod %r tried again: %s", key, error)
        else:
            SENT.inc()
            log.info("LINSTOR has changed, so pod %r is tried again", key)
