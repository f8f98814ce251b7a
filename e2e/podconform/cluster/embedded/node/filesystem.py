"""A container's file system, as options for bubblewrap: the host's, read-only, with the pod's mounts in it."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_ROOT, _RUN, _VAR_RUN = Path("/"), Path("/run"), Path("/var/run")
_OWN = {
    Path("/dev"): ["--dev"],
    Path("/proc"): ["--proc"],
    Path("/tmp"): ["--tmpfs"],
    Path("/var/tmp"): ["--tmpfs"],
    _RUN: ["--tmpfs"],
    _VAR_RUN: ["--symlink", "../run"],
}


@dataclass(frozen=True)
class Mount:
    path: str
    source: Path | None = None  # None for an empty folder
    read_only: bool = False


def root_options(mounts: Iterable[Mount], needed: Iterable[str], hidden: Path) -> list[str]:
    """`needed` are host paths that the program loads: they show even below /tmp or a mount. `hidden` never does."""
    by_path = {_real(mount.path): mount for mount in mounts}
    own = _OWN | {path: ["--bind", str(m.source)] if m.source else ["--tmpfs"] for path, m in by_path.items()}
    shown = {_ROOT} | {
        folder / path.relative_to(folder).parts[0]
        for path in _existing(needed)
        for folder in path.parents
        if folder in own and folder.parts[:2] not in (("/", "dev"), ("/", "proc"))
    }
    steps = {path: step for top in shown for path, step in _from_host(top, own)} | own | {hidden: ["--tmpfs"]}
    options = [word for path in sorted(steps) for word in (*steps[path], str(path))]  # parents sort first
    # Last, as a mount inside another needs its mount point made.
    return options + [word for path, m in by_path.items() if m.read_only for word in ("--remount-ro", str(path))]


def _real(mount_path: str) -> Path:
    path = Path(os.path.normpath("/" + mount_path.lstrip("/")))
    return _RUN / path.relative_to(_VAR_RUN) if path.is_relative_to(_VAR_RUN) else path


def _existing(words: Iterable[str]) -> set[Path]:
    """Each path as it is written, and with its links resolved."""
    paths = {word for word in words if word.startswith("/") and os.path.exists(word)}  # noqa: PTH110 (never raises)
    return {Path(form(path)) for path in paths for form in (os.path.normpath, os.path.realpath)}


def _from_host(top: Path, own: Collection[Path]) -> Iterator[tuple[Path, list[str]]]:
    """No mount point can be made in a read-only folder, so a folder that lacks one is put together entry by entry."""
    lacking = [path for path in own if path == _VAR_RUN or _existing([str(path)]) != {path}]
    above = {parent for path in lacking for parent in path.parents}
    pending = [top]
    while pending:
        path = pending.pop()
        with suppress(OSError):  # the user cannot read it
            if path in own:
                continue
            if path in above:
                pending += path.iterdir()
            elif path.is_symlink():
                yield path, ["--symlink", str(path.readlink())]
            else:
                yield path, ["--ro-bind-try", str(path)]
