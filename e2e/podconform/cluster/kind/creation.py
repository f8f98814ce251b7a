"""Creates a cluster through pytest-kind. It is GPL-3.0, and this is the only module that imports it.

It runs as a process of its own, because `KindCluster` writes into the working folder, lets kind print to the terminal
and has no time-out.
"""

import os
import subprocess
import sys
from pathlib import Path

from pytest_kind import KindCluster


def create(name: str, image: str, kind: str, kubectl: str, kubeconfig: str, config: str) -> int:
    os.chdir(Path(kubeconfig).parent)
    cluster = KindCluster(name, Path(kubeconfig), image, kind_path=Path(kind), kubectl_path=Path(kubectl))
    try:
        cluster.create(config)
    except subprocess.CalledProcessError as error:
        return error.returncode  # kind has said why
    return 0


if __name__ == "__main__":
    sys.exit(create(*sys.argv[1:]))
