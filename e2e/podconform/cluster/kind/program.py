"""Which release of kind makes a cluster."""

from collections.abc import Callable
from pathlib import Path

from podconform.cluster.kind.engine import Engine
from podconform.cluster.tools import tool, tool_version
from podconform.core.errors import CannotTell
from podconform.core.versions import VERSIONS, Version

_OLDEST = "0.31.0"  # it also runs the node images of earlier releases
_FOR_PODMAN_6 = "0.33.0"  # earlier ones cannot list its containers


def release_for(version: Version, engine: Engine) -> str:
    """A minor that has no node image of ours gets the newest kind that we know."""
    images = [version.node_image] if version.node_image else [known.node_image for known in VERSIONS]
    least = _FOR_PODMAN_6 if _is_podman_6(engine) else _OLDEST
    return max([least, *(image.kind for image in images if image)], key=_numbers)


def kind_for(version: Version, engine: Engine, progress: Callable[[str], None]) -> Path:
    kind = tool("kind", release_for(version, engine), progress)
    if _is_podman_6(engine) and _numbers(found := tool_version(kind, "kind")) < _numbers(_FOR_PODMAN_6):
        raise CannotTell(f"Podman 6 needs kind {_FOR_PODMAN_6} or later, but PODCONFORM_KIND names kind {found}")
    return kind


def _is_podman_6(engine: Engine) -> bool:
    return engine.name == "podman" and _numbers(engine.client_version or engine.version) >= [6]


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.partition("-")[0].split(".") if part.isdecimal()]
