"""A connection to a pod, by way of `kubectl port-forward`."""

import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from podconform.cluster.waiting import TimedOut, eventually, scaled
from podconform.core.objects import Json, name_of


@contextmanager
def connect(
    kubectl: Path, kubeconfig: Path, pod: Json, port: int, group: int, scratch: Path | None = None
) -> Iterator[socket.socket]:
    """kubectl accepts first and dials after, so a closed port shows as a connection that ends at once."""
    scratch = scratch or kubeconfig.parent
    cluster = [f"--kubeconfig={kubeconfig}", f"--cache-dir={scratch / 'kubectl-cache'}"]
    target = [f"--namespace={pod['metadata']['namespace']}", f"pod/{name_of(pod)}", f":{port}"]
    command = [str(kubectl), "port-forward", "--address=127.0.0.1", *cluster, *target]
    with (
        tempfile.NamedTemporaryFile(dir=scratch) as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=group) as process,
    ):
        try:
            local_port = _local_port(process, Path(log.name), f"port {port} of {name_of(pod)}")
            with socket.create_connection(("127.0.0.1", local_port), timeout=scaled(10)) as connection:
                yield connection
        finally:
            process.kill()


def _local_port(process: subprocess.Popen[bytes], log: Path, target: str) -> int:
    def announced() -> int:
        ended = process.poll() is not None
        said = " ".join(log.read_text(errors="replace").split())
        if ended:
            raise ConnectionError(f"cannot reach {target}: {said}")
        if not (match := re.search(r"Forwarding from 127\.0\.0\.1:(\d+) ", said)):
            raise AssertionError(said or "kubectl has said nothing")
        return int(match[1])

    try:
        return eventually(f"a forward to {target}", announced)
    except TimedOut as error:
        raise TimeoutError(str(error)) from None
