"""The peak memory of `podconform audit --running`, with pods that a stand-in for the API server makes up."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, peak_of
from tests.support.loopback import running, write_kubeconfig
from tests.support.many_pods import ManyPods


def measure(folder: Path) -> Iterator[Figure]:
    few, many = _peak(1_000, folder), _peak(10_000, folder)
    yield Figure("audit --running's peak MiB, 10,000 pods", many, 256, "")
    yield Figure("the same, 10,000 pods / 1,000", many / few, 1.25, f"{many:.0f} MiB / {few:.0f} MiB")


def _peak(count: int, folder: Path) -> float:
    """A tenth of the workloads are damaged."""
    with running(ManyPods(count, damaged=range(0, count, 100))) as port:
        peak, code = peak_of(
            "audit", "--running", f"--kubeconfig={write_kubeconfig(folder, f'http://127.0.0.1:{port}')}"
        )
    if code != 1:
        sys.exit(f"the audit ended with {code}, so its memory means nothing")
    return peak
