"""What backs a pod's volumes, worked out from the few fields of claims, volumes and classes that matter."""

import re
from collections.abc import Iterable
from sys import intern
from typing import NamedTuple, Protocol

from linstor_scheduler.raw import Json, field, text

LINSTOR_DRIVER = "linstor.csi.linbit.com"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_BETA_PROVISIONER = "volume.beta.kubernetes.io/storage-provisioner"
_DEFAULT_MARKS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
_QUANTITY = re.compile(r"\+?([0-9]{1,30}(?:\.[0-9]{0,30})?(?:[eE][-+]?[0-9]{1,2})?)([kKMGTPE]?)(i?)(m?)")

# All that is read of a pod's volume, as `bounded_json.Fields`.
VOLUME_FIELDS: Json = {
    "persistentVolumeClaim": {"claimName": True},
    "csi": {"driver": True},
    "ephemeral": {
        "volumeClaimTemplate": {
            "metadata": {"annotations": True, "deletionTimestamp": True},
            "spec": {"storageClassName": True, "volumeName": True},
        }
    },
}


class Claim(NamedTuple):
    storage_class: str | None  # None asks for the default class, "" for no class
    volume: str = ""
    provisioner: str = ""
    terminating: bool = False
    size: int = 0  # in bytes, while it has no volume

    @classmethod
    def parse(cls, claim: object) -> "Claim":
        """Read a PersistentVolumeClaim, or an ephemeral volume's template for one."""
        annotations = field(claim, "metadata", "annotations")
        storage_class = field(annotations, _BETA_CLASS)  # Kubernetes lets the annotation win
        if storage_class is None:
            storage_class = field(claim, "spec", "storageClassName")
        volume = text(claim, "spec", "volumeName")
        return cls(
            storage_class=storage_class if isinstance(storage_class, str) else None,
            volume=volume,
            provisioner=intern(text(annotations, _PROVISIONER) or text(annotations, _BETA_PROVISIONER)),
            terminating=bool(text(claim, "metadata", "deletionTimestamp")),
            size=0 if volume else byte_count(text(claim, "spec", "resources", "requests", "storage")),
        )


class Volume(NamedTuple):
    driver: str
    handle: str = ""  # empty until the volume exists
    spare_in: str = ""  # its class, while no claim has it
    size: int = 0  # in bytes, of a spare one

    @classmethod
    def parse(cls, volume: Json) -> "Volume":
        csi = field(volume, "spec", "csi")
        spare_in = "" if field(volume, "spec", "claimRef") else text(volume, "spec", "storageClassName")
        size = byte_count(text(volume, "spec", "capacity", "storage")) if spare_in else 0
        return cls(intern(text(csi, "driver")), text(csi, "volumeHandle"), spare_in, size)


class StorageClass(NamedTuple):
    name: str
    provisioner: str
    is_default: bool = False
    created: str = ""
    parameters: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, storage_class: Json) -> "StorageClass":
        metadata, parameters = field(storage_class, "metadata"), field(storage_class, "parameters")
        return cls(
            name=text(metadata, "name"),
            provisioner=text(storage_class, "provisioner"),
            is_default=any(text(metadata, "annotations", mark) == "true" for mark in _DEFAULT_MARKS),
            created=text(metadata, "creationTimestamp"),
            parameters=tuple((key, text(parameters, key)) for key in parameters)
            if isinstance(parameters, dict)
            else (),
        )


class Storage(Protocol):
    """A cluster's storage objects. None means that there is no such object."""

    def claim(self, namespace: str, name: str) -> Claim | None: ...

    def volume(self, name: str) -> Volume | None: ...

    def storage_class(self, name: str) -> StorageClass | None: ...

    def default_class(self) -> StorageClass | None: ...


def pick_default(classes: Iterable[StorageClass]) -> StorageClass | None:
    """Choose as Kubernetes does: the newest default class, and the first by name among equals."""
    defaults = sorted(storage_class for storage_class in classes if storage_class.is_default)
    return max(defaults, key=lambda storage_class: storage_class.created, default=None)


def volume_of(claim: Claim, storage: Storage) -> Volume:
    """The volume that a claim has, or else the one that its class will give it."""
    if claim.volume and (bound := storage.volume(claim.volume)):
        return bound
    if claim.storage_class == "":
        return Volume(driver="")
    found = class_of(claim, storage)
    return Volume(found.provisioner if found else claim.provisioner)


def class_of(claim: Claim, storage: Storage) -> StorageClass | None:
    return storage.default_class() if claim.storage_class is None else storage.storage_class(claim.storage_class)


def byte_count(quantity: str) -> int:
    """A Kubernetes quantity such as 10Gi, or 0 for anything else."""
    if not (match := _QUANTITY.fullmatch(quantity)):
        return 0
    number, prefix, binary, milli = match.groups()
    unit: int = (1024 if binary else 1000) ** (" KMGTPE".index(prefix.upper() or " "))
    return int(float(number) * unit / (1000 if milli else 1))
