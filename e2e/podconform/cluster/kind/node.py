"""Work inside a node's container. It needs only `cat` and `ctr` there."""

import re
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from podconform.cluster.commands import run
from podconform.cluster.kind.engine import Engine
from podconform.core.errors import CannotTell

_CTR = ("ctr", "--namespace=k8s.io")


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
            run([*from_archive, *on_node, *importer], timeout=300, title="ctr images import")
        except CannotTell as error:
            raise CannotTell(f"cannot load images into {self.name}: {error}", error.details) from None

    def api_servers(self) -> set[str]:
        """The ids of the API server's containers that have a process."""
        label = 'labels."io.kubernetes.container.name"==kube-apiserver'
        containers = self._run(*_CTR, "containers", "list", "--quiet", label).split()
        return set(containers) & set(self._run(*_CTR, "tasks", "list", "--quiet").split())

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
        engine.run("save", *together, f"--output={archive}", *references, timeout=300)
        for node in nodes:
            node.import_images(archive)
