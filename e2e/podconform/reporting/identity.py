"""Which target a report is about, so that the gate never mixes reports of different code."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from podconform.common.errors import CannotTell
from podconform.deploy.sources import render
from podconform.reporting.report import TargetIdentity
from podconform.reporting.stale import is_named_as_a_report
from podconform.target.model import PlainSource, Target
from podconform.target.own_checks import source_files
from podconform.tools.commands import run


def identify(target: Target) -> TargetIdentity:
    """The digest covers the target file, all that it names and the user's checks, wherever they are checked out."""
    digest = hashlib.sha256()
    named = [(root, sorted(_files_in(root))) for root in target.files]
    named += [(path if path.is_dir() else path.parent, source_files(path)) for path in target.checks]
    for root, files in named:
        for file in files:
            digest.update(f"{file.relative_to(root).as_posix()}\0".encode(errors="surrogateescape"))
            try:
                with file.open("rb") as content:
                    digest.update(hashlib.file_digest(content, "sha256").digest())
            except OSError as error:
                raise CannotTell(f"cannot read {file}: {error.strerror}") from None
    if target.has_overridden_values:
        digest.update(json.dumps(target.chart.values, sort_keys=True).encode())
    for source in (target.source, *(prerequisite.source for prerequisite in target.prerequisites)):
        if isinstance(source, PlainSource) and source.kustomize:  # its bases may lie anywhere
            digest.update(json.dumps(render(source)).encode())
    commit = (head(target.files[0].parent) or head(Path())) if target.files else ""
    return TargetIdentity(target.name, f"sha256:{digest.hexdigest()}", commit)


def head(folder: Path) -> str:
    """Empty outside a git work tree."""
    return _git(folder, "rev-parse", "HEAD").strip()


def commit_named(name: str) -> str:
    """A SHA, or the start of one, needs no repository."""
    if re.fullmatch("[0-9a-fA-F]{7,64}", name):
        return name.lower()
    if name.startswith("-") or not (commit := _git(Path(), "rev-parse", "--verify", f"{name}^{{commit}}").strip()):
        raise CannotTell(f"--commit takes a SHA of 7 digits or more, or a name that git knows here; not {name!r}")
    return commit


def _files_in(root: Path) -> Iterator[Path]:
    if root.is_file():
        return iter([root])
    # A build context may be a whole repository, where untracked files differ from one machine to the next.
    tracked = [] if (root / "Chart.yaml").exists() else _git(root, "ls-files", "-z").split("\0")[:-1]
    files = (root / name for name in tracked) if tracked else root.rglob("*")
    # A run's own reports may lie in there, and must not make the target another one for the gate.
    files = (file for file in files if {"__pycache__", ".git"}.isdisjoint(file.relative_to(root).parts))
    return (file for file in files if file.is_file() and not is_named_as_a_report(file))


def _git(folder: Path, *arguments: str) -> str:
    try:
        return run(["git", "-C", folder, *arguments]).stdout
    except CannotTell:  # no git, or no repository
        return ""
