"""Creates, describes and deletes a cluster through pytest-kind. It is GPL-3.0, and only this module imports it.

It runs as a process of its own, because `KindCluster` writes into the working folder, lets kind print to the terminal
and has no time-out. Its `load_docker_image` is not used (see `Node.import_images`), nor its `port_forward`, which
sleeps for ten seconds.
"""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_kind import KindCluster


def create(name: str, image: str, kind: str, kubectl: str, kubeconfig: str, config: str) -> int:
    with _cluster(name, kubeconfig, image=image, kind_path=Path(kind), kubectl_path=Path(kubectl)) as cluster:
        return _exit_code(lambda: cluster.create(config))


def describe(name: str, kubectl: str, kubeconfig: str) -> int:
    """Print what would show why a cluster is not ready."""
    with _cluster(name, kubeconfig, kubectl_path=Path(kubectl)) as cluster:
        asked = ["nodes,pods,events", "--all-namespaces", "--request-timeout=10s", "--cache-dir=cache"]
        return _exit_code(lambda: print(cluster.kubectl("get", *asked)))


def delete(name: str, kind: str, kubeconfig: str) -> int:
    with _cluster(name, kubeconfig, kind_path=Path(kind)) as cluster:
        return _exit_code(cluster.delete)


@contextlib.contextmanager
def _cluster(name: str, kubeconfig: str, **settings: str | Path) -> Iterator[KindCluster]:
    folder = Path(kubeconfig).absolute().parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # a cluster must go even if the cache was emptied
    with contextlib.chdir(folder):
        yield KindCluster(name, folder / Path(kubeconfig).name, **settings)


def _exit_code(action: Callable[[], object]) -> int:
    try:
        action()
    except subprocess.CalledProcessError as error:
        return error.returncode  # the program has said why
    return 0


if __name__ == "__main__":
    verbs: dict[str, Callable[..., int]] = {"create": create, "describe": describe, "delete": delete}
    sys.exit(verbs[sys.argv[1]](*sys.argv[2:]))
