"""Which clusters are ours.

Each has a random name and a folder of that name. A kept one also has a ticket there, with its containers' ids.
"""

import hashlib
import json
import secrets
import shutil
from pathlib import Path

from podconform.cluster.kind.engine import Engine
from podconform.cluster.tools import cache_folder
from podconform.core.objects import Json
from podconform.core.versions import Version


def ticket_name(engine: Engine, node_image: str, config: Json) -> str:
    """The same for two runs when one can use the other's cluster."""
    recipe = json.dumps([engine.identity, node_image, config], sort_keys=True, default=str)
    return "kept-" + hashlib.sha256(recipe.encode()).hexdigest()[:16]


def new_folder(engine: Engine, version: Version) -> Path:
    while True:
        folder = cache_folder() / "kind" / f"podconform-1-{version.minor}-{secrets.token_hex(4)}"
        if not folder.exists() and not engine.nodes(folder.name):
            folder.mkdir(mode=0o700, parents=True)
            return folder


def keep(engine: Engine, folder: Path, ticket: str) -> None:
    partial = folder / "ticket.partial"
    partial.write_text(_container_ids(engine, folder))
    partial.rename(folder / ticket)


def claim_kept(engine: Engine, ticket: str) -> Path | None:
    """The folder of a kept cluster, which no other run can then claim."""
    for path in sorted((cache_folder() / "kind").glob(f"*/{ticket}")):
        present = _container_ids(engine, path.parent)
        try:
            recorded = path.read_text()
            path.unlink()  # succeeds for one run only
        except FileNotFoundError:
            continue
        if present and present == recorded:
            return path.parent
        shutil.rmtree(path.parent, ignore_errors=True)  # ours is gone; whatever has its name now is someone else's
    return None


def _container_ids(engine: Engine, folder: Path) -> str:
    return " ".join(sorted(engine.nodes(folder.name).values()))
