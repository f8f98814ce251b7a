"""How an audit's time grows with a cluster's mutators and namespaces."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from podconform.cluster.confinement import namespace_named
from podconform.common.objects import merge_values
from podconform.common.versions import DEFAULT_VERSION
from podconform.kube.api import Api
from podconform.tools.commands import run
from podconform_fixtures.faults.direct import cluster_calling, registered, served
from podconform_fixtures.faults.targets import TRIGGER_POD


def measure(folder: Path) -> Iterator[Figure]:
    few, many = _seconds(10, folder), _seconds(100, folder)
    name = "an audit of 100 mutators and 1,000 namespaces / a tenth of each"
    yield Figure(name, many / few, 10, f"{many:.0f} s / {few:.0f} s")


def _seconds(count: int, folder: Path) -> float:
    """Each webhook serves a team's ten namespaces, and one more serves them all."""
    with (
        served("noisy-labeller", folder / "a.crt") as labeller,
        served("injects-everywhere", folder / "b.crt") as other,
    ):
        teams = [{"namespaceSelector": {"matchLabels": {"team": str(number)}}} for number in range(count - 1)]
        configurations = [registered(labeller, folder / "a.crt", team, f"team-{n}") for n, team in enumerate(teams)]
        configurations.append(registered(other, folder / "b.crt", {}, "everywhere"))
        with cluster_calling(configurations, TRIGGER_POD, DEFAULT_VERSION) as kubeconfig:
            api = Api(kubeconfig)
            for number in range(10 * count):
                labels = {"metadata": {"labels": {"team": str(number // 10)}}}
                api.create(merge_values(namespace_named(f"space-{number}"), labels))
            began = time.monotonic()
            command = [sys.executable, "-m", "podconform", "audit", f"--kubeconfig={kubeconfig}", "--qps=10000"]
            done = run(command, timeout=3600, check=False)
            seconds = time.monotonic() - began
    if (sound := done.stdout.count(": sound (")) != count:
        sys.exit(f"the audit found {sound} of {count} sound, so its time means nothing:\n{done.stdout[-3000:]}")
    return seconds
