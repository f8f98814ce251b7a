"""Finds the files of a user's own checks."""

import os
from pathlib import Path

from podconform.common.errors import CannotTell

_SOURCES = (".py", ".yaml", ".yml")


def check_files(path: Path) -> list[Path]:
    """The file itself, or every `test_*.py` in and below the folder. Raises CannotTell if there is none."""
    if not os.path.exists(path):  # noqa: PTH110 - unlike Path's, it never raises
        raise CannotTell(f"cannot find the checks {path}")
    if files := [file for file in _walk(path) if file.match("test_*.py")]:
        return files
    raise CannotTell(f"{path} holds no checks: their files are named test_GROUP.py")


def source_files(path: Path) -> list[Path]:
    """All that may decide the checks' outcomes, tracked by git or not: the checks, their helpers and their pods."""
    return [
        file
        for file in (_walk(path) if path.is_dir() else sorted(path.parent.iterdir()))
        if file.suffix in _SOURCES and file.is_file()
    ]


def _walk(path: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise CannotTell(f"cannot read {error.filename}: {error.strerror}")

    if not path.is_dir():
        return [path]
    files: list[Path] = []
    for parent, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        folders[:] = sorted(name for name in folders if _is_searched(Path(parent, name)))
        files += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    return files


def _is_searched(folder: Path) -> bool:
    """Not a hidden folder, a virtual environment, or a link back to a folder above it."""
    is_loop = folder.parent.resolve().is_relative_to(folder.resolve())
    return not (folder.name.startswith(".") or (folder / "pyvenv.cfg").exists() or is_loop)
