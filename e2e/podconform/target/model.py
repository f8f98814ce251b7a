"""A target: the webhook under test, its chart, and what it claims."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from enum import StrEnum
from pathlib import Path, PurePosixPath

from podconform.common.errors import Unsupported
from podconform.common.objects import Json
from podconform.common.versions import Feature


@dataclass(frozen=True)
class Build:
    """How to build an image. `--base-image` arrives as the build argument `BASE_IMAGE`."""

    context: Path
    dockerfile: Path
    # A hashed lock file. Its wheels, and pip's own, are put in the context's `wheels/`, so the build needs no network.
    wheels: Path | None = None


@dataclass(frozen=True)
class Image:
    repository: str
    tag: str | None = None  # of a prebuilt image; a built one is tagged by its content
    build: Build | None = None
    # For `embedded`, which has no containers: a program's name in the image, to the local command that stands for it.
    # The key `entrypoint` serves containers that set no command, and the word `python` is the suite's interpreter.
    programs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    replaces: str = ""  # its name in a source with no chart, if that is not `repository`
    files: Mapping[str, Path] = field(default_factory=dict)  # for `embedded`: a path in the image, to the local one


def program_of(container: Json) -> str:
    """Its key in an image's `programs`."""
    return PurePosixPath(str((container.get("command") or ["entrypoint"])[0])).name


@dataclass(frozen=True)
class ImageReference:
    repository: str
    tag: str

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}"


def split_reference(image: str) -> tuple[str, str]:
    """The repository, and the tag with any digest."""
    name, at, digest = image.partition("@")
    repository, colon, tag = name.rpartition(":")
    return (repository, tag + at + digest) if colon and "/" not in tag else (name, f"latest{at}{digest}")


class Variant(StrEnum):
    """Values that put the chart in a state which some checks need. Without them those are `unsupported`."""

    FAIL_CLOSED = "fail-closed"
    DISABLED = "disabled"
    OWN_SECRET = "own-secret"
    CERT_MANAGER = "cert-manager"
    EXTRA_MOUNTS = "extra-mounts"


@dataclass(frozen=True)
class Chart:
    source: Path | str  # a folder or archive, or a reference that helm pulls
    values: Json
    version: str = ""


@dataclass(frozen=True)
class PlainSource:
    """Objects that are shipped with no chart: a Kustomize folder, or else files."""

    kustomize: Path | None = None
    files: tuple[Path, ...] = ()


Source = Chart | PlainSource


@dataclass(frozen=True)
class Prerequisite:
    name: str
    source: Source
    namespace: str = ""


@dataclass(frozen=True)
class Exclusion:
    """A way to keep a pod from the webhook, although it has what triggers it."""

    namespace_labels: Mapping[str, str]
    pod_labels: Mapping[str, str]


@dataclass(frozen=True)
class Triggers:
    """Pods for a namespace with other labels than the first trigger's, or for a webhook that no other pod reaches."""

    namespace_labels: Mapping[str, str]
    mutated: tuple[Json, ...] = ()
    untouched: tuple[Json, ...] = ()
    unseen: tuple[Json, ...] = ()  # by every webhook for new pods
    made_for: str = ""  # the webhook from whose selectors the suite made them; empty for the user's own


@dataclass(frozen=True)
class Waiver:
    reason: str
    fields: tuple[str, ...] = ()  # pointers, as in `owns`; with none it covers any failure
    expires: date | None = None  # the last day on which it holds, in UTC

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires < datetime.now(UTC).date()


@dataclass(frozen=True)
class Target:
    name: str
    files: tuple[Path, ...]  # the target file first, then all that it names
    chart: Chart  # empty for a target that has `plain`
    images: Mapping[str, Image]
    features: frozenset[Feature]
    owns: tuple[str, ...]
    namespace_labels: Mapping[str, str]
    manifests: tuple[Json, ...]
    # Each is merged into a check's own pod.
    mutated_pods: tuple[Json, ...]
    untouched_pods: tuple[Json, ...]
    unseen_pods: tuple[Json, ...]
    exclusions: tuple[Exclusion, ...]
    variants: Mapping[Variant, Json]
    upgrade_from: Mapping[str, Chart]
    checks: tuple[Path, ...] = ()  # files and folders of the user's own checks
    plain: PlainSource | None = None
    namespace: str = ""  # where it must be installed; else the source says, or the suite chooses
    prerequisites: tuple[Prerequisite, ...] = ()
    waivers: Mapping[str, Waiver] = field(default_factory=dict)  # by check id
    more_triggers: tuple[Triggers, ...] = ()
    denies: tuple[str, ...] = ()  # a denial whose message holds one of these is policy
    client_certificate: bool = False  # whether the API server must present one
    has_overridden_values: bool = False  # by the command line, so `files` does not tell them
    warnings: tuple[str, ...] = ()  # about its pods

    @property
    def source(self) -> Source:
        return self.plain or self.chart

    @property
    def trigger(self) -> Json:
        """The first."""
        if not self.mutated_pods:
            raise Unsupported("the webhook mutates none of these pods")
        return self.mutated_pods[0]

    @property
    def all_triggers(self) -> list[Triggers]:
        return [
            Triggers(self.namespace_labels, self.mutated_pods, self.untouched_pods, self.unseen_pods),
            *self.more_triggers,
        ]

    def with_triggers(self, triggers: Triggers) -> "Target":
        return replace(
            self,
            namespace_labels=triggers.namespace_labels,
            mutated_pods=triggers.mutated,
            untouched_pods=triggers.untouched,
            unseen_pods=triggers.unseen,
            more_triggers=(),
        )
