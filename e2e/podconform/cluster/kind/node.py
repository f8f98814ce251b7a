"""Which clusters are ours.

Each has a random name and a folder of that name. A kept one also has a ticket there, with its containers' ids.
"""

import hashlib
import json
import re
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from podconform.cluster.kind.engine import Engine
from podconform.common.errors import CannotTell
from podconform.common.objects import Json
from podconform.common.timeouts import Timeout
from podconform.common.versions import Version
from podconform.tools.cache import cache_folder
from podconform.tools.commands import run

_CTR = ("ctr", "--namespace=k8s.io")
_API_SERVER_LOGS = "/var/log/pods/kube-system_kube-apiserver-*/kube-apiserver/*.log"  # one for each start
_LOG_RECORD = re.compile(r"^\S+ std(?:out|err) (?:F (.*\n)|P (.*)\n)", re.MULTILINE)  # a full line, or part of one


@dataclass(frozen=True)
class Node:
    engine: Engine
    name: str

    def images(self) -> list[str]:
        return self._run(*_CTR, "images", "list", "--quiet").split()

    def import_images(self, archive: Path) -> None:
        """Not `kind load`: that asks for every platform of an image, and an engine often holds only its own."""
        named = re.search(
            r'^\s*snapshotter\s*=\s*"(.+)"', self._run("cat", "/etc/containerd/config.toml"), re.MULTILINE
        )
        importer = [*_CTR, "images", "import", "--local", *([f"--snapshotter={named[1]}"] if named else []), "-"]
        from_archive: list[str | Path] = ["sh", "-c", 'exec "$@" < "$0"', archive]
        on_node = [self.engine.name, "exec", "--interactive", self.name]
        try:
            run([*from_archive, *on_node, *importer], timeout=Timeout.IMAGE_COPY, title="ctr images import")
        except CannotTell as error:
            raise CannotTell(f"cannot load images into {self.name}: {error}", error.details) from None

    def api_servers(self) -> set[str]:
        """The ids of the API server's containers that have a process."""
        label = 'labels."io.kubernetes.container.name"==kube-apiserver'
        containers = self._run(*_CTR, "containers", "list", "--quiet", label).split()
        return set(containers) & set(self._run(*_CTR, "tasks", "list", "--quiet").split())

    def api_server_log(self) -> str:
        """From the kubelet's files, which outlast a restart and need no API server that answers."""
        try:
            records = self._run("sh", "-c", f"ls -tr {_API_SERVER_LOGS} | xargs -r cat")
        except CannotTell:  # the failure that the log was to explain matters more
            return ""
        return "".join(full or part for full, part in _LOG_RECORD.findall(records))

    def kill(self, container: str) -> None:
        self._run(*_CTR, "tasks", "kill", "--signal=SIGKILL", container)

    def volume_file(self, pod_uid: str, plugin: str, volume: str, path: str) -> bytes | None:
        try:
            folder = f"/var/lib/kubelet/pods/{pod_uid}/volumes/kubernetes.io~{plugin}/{volume}"
            return self._run("cat", f"{folder}/{path}").encode()
        except CannotTell:  # the pod is on another node, or the kubelet keeps its files elsewhere
            return None

    def _run(self, *command: str) -> str:
        return self.engine.run("exec", self.name, *command).stdout


def load_images(engine: Engine, nodes: Iterable[Node], references: Collection[str]) -> None:
    """One archive for all, so that a shared base layer travels once."""
    together = ["--multi-image-archive"] if engine.name == "podman" else []
    with tempfile.TemporaryDirectory(prefix="podconform-") as folder:
        archive = Path(folder, "images.tar")
        engine.run("save", *together, f"--output={archive}", *references, timeout=Timeout.IMAGE_COPY)
        for node in nodes:
            node.import_images(archive)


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
