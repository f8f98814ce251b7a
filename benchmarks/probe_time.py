"""How long a probe takes: by itself, and with `--k8s` against the time that its API server takes to start and stop."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.figures import Figure
from podconform.cluster.api_server_only import ApiServerOnly
from podconform.cluster.base import ClusterOptions
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform_fixtures.faults.cases import TARGETS
from podconform_fixtures.faults.direct import served
from podconform_fixtures.webhooks.behaviours import OWNS

_WEBHOOK = "sidecar-injector"


def measure(folder: Path) -> Iterator[Figure]:
    with served(_WEBHOOK, folder / "ca.crt") as url:
        flags = [url, f"--ca={folder / 'ca.crt'}", f"--pod={TARGETS / 'sidecar-injector/pod.yaml'}"]
        flags += [f"--allow={pointer}" for pointer in OWNS[_WEBHOOK]]
        yield Figure(
            "seconds for probe --no-validate", bare := _median_seconds(lambda: _probe([*flags, "--no-validate"])), 2, ""
        )
        floor = _median_seconds(_start_and_stop)  # the median leaves a download out
        added = _median_seconds(lambda: _probe(flags)) - bare
        yield Figure("a probe's validation / its API server alone", added / floor, 2, f"{added:.1f} s / {floor:.1f} s")
        whole = _median_seconds(lambda: _probe([*flags, f"--k8s={DEFAULT_VERSION}"]))
        yield Figure("probe --k8s / its API server alone", whole / floor, 4, f"{whole:.1f} s / {floor:.1f} s")


def _median_seconds(work: Callable[[], None]) -> float:
    times = []
    for _ in range(3):
        started = time.monotonic()
        work()
        times.append(time.monotonic() - started)
    return statistics.median(times)


def _start_and_stop() -> None:
    cluster = ApiServerOnly(select_versions(DEFAULT_VERSION, "embedded")[0], ClusterOptions())
    try:
        cluster.start({})
    finally:
        cluster.stop()


def _probe(flags: list[str]) -> None:
    done = subprocess.run([sys.executable, "-m", "podconform", "probe", *flags], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"the probe did not pass, so its time means nothing:\n{done.stdout}{done.stderr}")
