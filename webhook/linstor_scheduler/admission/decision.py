"""Which pods get the LINSTOR scheduler. Pure: no I/O, and no import beyond the standard library."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from linstor_scheduler.raw import Json, field, items, text
from linstor_scheduler.storage import Claim, Storage, volume_of

DEFAULT_SCHEDULER = "default-scheduler"


class Decision(StrEnum):
    ROUTED = "routed"
    HAS_NODE = "has-node"
    HAS_SCHEDULER = "has-scheduler"
    NO_LINSTOR_VOLUME = "no-linstor-volume"
    CLAIM_MISSING = "claim-missing"


class Verdict(NamedTuple):
    decision: Decision
    missing_claims: tuple[str, ...] = ()


Decide = Callable[[Json, str, Storage, str], Verdict]


def decide(spec: Json, namespace: str, storage: Storage, driver: str) -> Verdict:
    """Judge a pod's spec. The namespace is the request's, since a pod being created need not name its own."""
    if spec.get("nodeName"):
        return Verdict(Decision.HAS_NODE)
    if spec.get("schedulerName") not in (None, "", DEFAULT_SCHEDULER):
        return Verdict(Decision.HAS_SCHEDULER)
    missing = []
    for volume in filter(None, items(spec, "volumes")):
        found = _driver_of(volume, namespace, storage)
        if found == driver:
            return Verdict(Decision.ROUTED)
        if found is None:
            missing.append(text(volume, "persistentVolumeClaim", "claimName"))
    return Verdict(Decision.CLAIM_MISSING, tuple(missing)) if missing else Verdict(Decision.NO_LINSTOR_VOLUME)


def _driver_of(volume: object, namespace: str, storage: Storage) -> str | None:
    """A volume's CSI driver: "" if it has none, and None if its claim does not exist."""
    if name := text(volume, "persistentVolumeClaim", "claimName"):
        claim = storage.claim(namespace, name)
        return None if claim is None else volume_of(claim, storage).driver
    if isinstance(template := field(volume, "ephemeral", "volumeClaimTemplate"), dict):
        return volume_of(Claim.parse(template), storage).driver
    return text(volume, "csi", "driver")
