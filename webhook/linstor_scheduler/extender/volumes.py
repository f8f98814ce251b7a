"""Which LINSTOR volumes a pod uses. Pure."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from linstor_scheduler.extender.pools import Need
from linstor_scheduler.extender.replicas import VolumeId
from linstor_scheduler.raw import Json, field, items, text
from linstor_scheduler.storage import Claim, Storage, Volume, class_of, volume_of


class PodVolume(NamedTuple):
    name: str  # of its claim, if it has one
    id: VolumeId | None  # None until the volume exists
    need: Need | None = None  # of a volume that is to be made where the pod goes


def linstor_volumes(pod: Json, storage: Storage, driver: str, existing: Iterable[Volume] = ()) -> list[PodVolume]:
    """The pod's volumes of this driver, including those that are yet to be provisioned.

    A claim that one of the cluster's `existing` volumes could satisfy needs no room.
    """
    found = []
    spare: list[Volume] | None = None
    for entry in items(pod, "spec", "volumes"):
        name, claim = _claim(pod, entry, storage)
        volume = volume_of(claim, storage) if claim else Volume(text(entry, "csi", "driver"))
        if volume.driver != driver:
            continue
        need = None
        if claim and not claim.volume and (storage_class := class_of(claim, storage)):
            spare = [it for it in existing if it.spare_in] if spare is None else spare
            if not any(it.spare_in == storage_class.name and it.size >= claim.size for it in spare):
                need = Need.of(storage_class.parameters, claim.size)
        found.append(PodVolume(name, VolumeId.parse(volume.handle) if volume.handle else None, need))
    return list(dict.fromkeys(found))  # a pod may name one claim twice


def provisioned(volumes: Sequence[PodVolume]) -> list[VolumeId]:
    return [volume.id for volume in volumes if volume.id]


def _claim(pod: Json, entry: object, storage: Storage) -> tuple[str, Claim | None]:
    namespace = text(pod, "metadata", "namespace")
    if name := text(entry, "persistentVolumeClaim", "claimName"):
        return name, storage.claim(namespace, name)
    if template := field(entry, "ephemeral", "volumeClaimTemplate"):
        name = f"{text(pod, 'metadata', 'name')[:254]}-{text(entry, 'name')}"
        return name, storage.claim(namespace, name) or Claim.parse(template)
    return text(entry, "name"), None
