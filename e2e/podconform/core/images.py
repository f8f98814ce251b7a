"""A container image that a target or a stand-in needs, and how each provider gets it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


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
