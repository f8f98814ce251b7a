"""Whether pods get namespaces of their own on this machine, or have their ports and paths rewritten."""

import ipaddress
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from podconform.cluster.commands import run
from podconform.cluster.embedded.layout import POD_RANGE
from podconform.cluster.embedded.node.filesystem import root_options
from podconform.cluster.embedded.node.isolated import loaded_by
from podconform.cluster.embedded.node.namespace import PodNamespace
from podconform.cluster.tools import tool
from podconform.core.errors import CannotTell

VARIABLE = "PODCONFORM_POD_SANDBOX"
_STAND_IN = "The node is a stand-in: pods run as local processes, with no kubelet or image."
_REWRITING = "Pods share this machine's network and files, so their ports and paths are rewritten"
_HOW_TO_ALLOW = (
    "Namespaces need unprivileged user namespaces: on Ubuntu, run "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; docs/troubleshooting.md has other systems"
)


@dataclass(frozen=True)
class Isolation:
    bwrap: Path | None  # None for rewriting
    description: str  # for the report


def choose_isolation(folder: Path, progress: Callable[[str], None]) -> Isolation:
    """`folder` is the control plane's. Raises CannotTell where namespaces were asked for and cannot be had."""
    wanted = os.environ.get(VARIABLE) or "auto"
    if wanted not in ("auto", "namespaces", "rewriting"):
        raise CannotTell(f"{VARIABLE} is {wanted!r}; it must be auto, namespaces or rewriting")
    if wanted == "rewriting":
        return _rewriting(f"{VARIABLE} asks for that. Unset it to give them namespaces", progress)
    try:
        bwrap = tool("bwrap", progress=progress)
        _try_a_pod(bwrap, folder)
    except (CannotTell, OSError) as error:
        why = f"{str(error).rstrip('.')}. {_HOW_TO_ALLOW}"
        if wanted == "namespaces":
            raise CannotTell(f"{VARIABLE} asks for namespaces, but: {why}") from None
        return _rewriting(why, progress)
    return Isolation(bwrap, f"{_STAND_IN} Each has its own network and file system, in namespaces made by bubblewrap.")


def pods_get_namespaces() -> bool:
    with tempfile.TemporaryDirectory(prefix="podconform-") as folder:
        return choose_isolation(Path(folder), lambda _: None).bwrap is not None


def _rewriting(why: str, progress: Callable[[str], None]) -> Isolation:
    progress(f"{_REWRITING}: {why}")
    return Isolation(None, f"{_STAND_IN} {_REWRITING}: {why}.")


def _try_a_pod(bwrap: Path, folder: Path) -> None:
    program = [sys.executable, "-IS", "-c", ""]
    with closing(PodNamespace(str(bwrap), str(ipaddress.IPv4Network(POD_RANGE)[1]))) as namespace:
        finished = run(namespace.command(root_options([], loaded_by(program), folder), program), check=False)
    if finished.code:
        raise OSError(finished.complaint)
