"""The one table of Kubernetes versions, with their images and feature gates."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from podconform.common.errors import CannotTell


@dataclass(frozen=True)
class NodeImage:
    kind: str  # the kind release that the image was built for
    reference: str


@dataclass(frozen=True)
class Version:
    minor: int
    node_image: NodeImage | None = None

    def __str__(self) -> str:
        return f"1.{self.minor}"

    @property
    def feature_gates(self) -> dict[str, bool]:
        """The gates to switch on. An unknown gate is a fatal flag, so each is named only where it is needed."""
        gates = (*GATES.values(), POLICIES)
        return {gate.name: True for gate in gates if gate.since <= self.minor < gate.on_by_default}

    @property
    def runtime_config(self) -> dict[str, str]:
        """The beta APIs to switch on."""
        return {"admissionregistration.k8s.io/v1beta1": "true"} if POLICIES.name in self.feature_gates else {}


class Feature(StrEnum):
    """What a target may claim. The suite's own checks run unclaimed wherever the release shows that they apply."""

    IMAGE_VOLUMES = "image-volumes"
    NATIVE_SIDECARS = "native-sidecars"
    LINSTOR_SCHEDULING = "linstor-scheduling"
    CERT_ROTATION = "cert-rotation"
    HIGH_AVAILABILITY = "high-availability"
    MULTIPLE_RELEASES = "multiple-releases"
    DISRUPTION_BUDGETS = "disruption-budgets"
    AUTOSCALING = "autoscaling"


@dataclass(frozen=True)
class Gate:
    name: str
    since: int
    on_by_default: int


GATES = {
    Feature.IMAGE_VOLUMES: Gate("ImageVolume", since=31, on_by_default=35),
    Feature.NATIVE_SIDECARS: Gate("SidecarContainers", since=28, on_by_default=29),
}
POLICIES = Gate("MutatingAdmissionPolicy", since=34, on_by_default=36)  # its alpha has no metrics to prove a call


def _kindest(kind: str, tag: str, digest: str) -> NodeImage:
    return NodeImage(kind, f"kindest/node:{tag}@sha256:{digest}")


VERSIONS = (
    Version(29, _kindest("0.27.0", "v1.29.14", "8703bd94ee24e51b778d5556ae310c6c0fa67d761fae6379c8e0bb480e6fea29")),
    Version(30, _kindest("0.29.0", "v1.30.13", "397209b3d947d154f6641f2d0ce8d473732bd91c87d9575ade99049aa33cd648")),
    Version(31, _kindest("0.31.0", "v1.31.14", "6f86cf509dbb42767b6e79debc3f2c32e4ee01386f0489b3b2be24b0a55aac2b")),
    Version(32, _kindest("0.31.0", "v1.32.11", "5fc52d52a7b9574015299724bd68f183702956aa4a2116ae75a63cb574b35af8")),
    Version(33, _kindest("0.31.0", "v1.33.7", "d26ef333bdb2cbe9862a0f7c3803ecc7b4303d8cea8e814b481b09949d353040")),
    Version(34, _kindest("0.31.0", "v1.34.3", "08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48")),
    Version(35, _kindest("0.31.0", "v1.35.0", "452d707d4862f52530247495d180205e029056831160e22870e37e3f6c1ac31f")),
    Version(36, _kindest("0.32.0", "v1.36.1", "3489c7674813ba5d8b1a9977baea8a6e553784dab7b84759d1014dbd78f7ebd5")),
    Version(37, _kindest("0.33.0", "v1.37.0", "a1ed56cfb0e7b93589bdf97c8cd566405a265939e3620fc4f5de89adff580ae5")),
)  # fmt: skip
DEFAULT_VERSION = "1.34"  # the newest whose servers conda-forge has, which is all that CI can count on
# The Kubernetes project's last day of support. Cloud providers may give longer.
END_OF_SUPPORT = {
    29: date(2025, 2, 28),
    30: date(2025, 7, 15),
    31: date(2025, 11, 11),
    32: date(2026, 2, 28),
    33: date(2026, 6, 28),
    34: date(2026, 10, 27),
    35: date(2027, 2, 28),
    36: date(2027, 6, 28),
    37: date(2027, 10, 28),
}


def minor_of(version: str) -> int | None:
    """34 for `1.34`, `v1.34.3` or `v1.34.3+k3s1`."""
    match = re.fullmatch(r"v?1\.([0-9]{1,3})(?:\.[0-9]+(?:[-+].*)?)?", version.strip())
    return int(match[1]) if match else None


def select_versions(wanted: str, provider: str) -> list[Version]:
    """The versions that a `--k8s` value names. `embedded` also takes a minor that is newer than the table."""
    offered = {version.minor: version for version in VERSIONS}
    words = [word.strip() for word in wanted.split(",") if word.strip()] or [wanted]
    selected = dict(offered) if "all" in words else {}
    for word in (word for word in words if word != "all"):
        minor = minor_of(word)
        is_newer = bool(minor and minor > VERSIONS[-1].minor)
        if minor is None or not (minor in offered or (is_newer and provider == "embedded")):
            choices = ", ".join(map(str, offered.values()))
            problem = f"the {provider} provider has no Kubernetes {word!r}; choose from {choices}, or all"
            raise CannotTell(f"{problem}. kind runs it with --node-image" if is_newer else problem)
        selected[minor] = offered.get(minor, Version(minor))
    return list(selected.values())


def minor_of_image(reference: str) -> int | None:
    """34 for `kindest/node:v1.34.3@sha256:...`; None if the tag is no Kubernetes version."""
    return minor_of(reference.partition("@")[0].rpartition(":")[2])


def versions_for_node_image(wanted: str | None, node_image: str) -> list[Version]:
    """As `select_versions`, but the minor may be newer than the table, and the image's tag stands in for `--k8s`."""
    minor = minor_of_image(node_image) if wanted is None else minor_of(wanted)
    if minor is None:
        return select_versions(DEFAULT_VERSION if wanted is None else wanted, "kind")
    return [Version(minor)] if minor > VERSIONS[-1].minor else select_versions(f"1.{minor}", "kind")


def support_notice(versions: Iterable[Version], today: date) -> str | None:
    """One line about those of the versions that get no more patches."""
    ended = [version for version in versions if END_OF_SUPPORT.get(version.minor, today) < today]
    if not ended:
        return None
    when = f" on {END_OF_SUPPORT[ended[0].minor]}" if len(ended) == 1 else ""
    return f"Upstream support for Kubernetes {', '.join(map(str, ended))} ended{when}."
