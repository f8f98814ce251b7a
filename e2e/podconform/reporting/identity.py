"""Which target a report is about, so that the gate never mixes reports of different code."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from podconform.common.errors import CannotTell
from podconform.deploy.sources import render
from podconform.reporting.report import TargetIdentity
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
    commit = _git(target.files[0].parent, "rev-parse", "HEAD").strip() if target.files else ""
    return TargetIdentity(target.name, f"sha256:{digest.hexdigest()}", commit)


def _files_in(root: Path) -> Iterator[Path]:
    if root.is_file():
        return iter([root])
    # A build context may be a whole repository, where untracked files differ from one machine to the next.
    tracked = [] if (root / "Chart.yaml").exists() else _git(root, "ls-files", "-z").split("\0")[:-1]
    files = (root / name for name in tracked) if tracked else root.rglob("*")
    return (file for file in files if file.is_file() and "__pycache__" not in file.parts)


def _git(folder: Path, *arguments: str) -> str:
    try:
        return run(["git", "-C", folder, *arguments]).stdout
    except CannotTell:  # no git, or no repository
        return ""
