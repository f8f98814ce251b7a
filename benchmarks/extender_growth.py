"""The extender's time with 500 and with 5,000 nodes, and its calls to LINSTOR."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.figures import Figure, cpu_per_call
from podconform_fixtures.linstor_simulator.state import parse_state
from tests.support.fake_api import FakeApi
from tests.support.loopback import write_kubeconfig
from tests.support.scheduler_servers import Extender, simulator
from tests.support.storage_objects import bound_claim, claim, node, pod, storage_class

VOLUMES = [f"data-{number}" for number in range(20)]
NEW = [f"new-{number}" for number in range(20)]
PODS = {"old volumes": VOLUMES, "new volumes": NEW}
ROUNDS, NODES_PER_ROUND = 7, 25_000


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    calls: int


def measure(folder: Path) -> Iterator[Figure]:
    with _cluster(folder / "small", 500) as run_small, _cluster(folder / "large", 5000) as run_large:
        for title, claims in PODS.items():
            # Taking turns spreads a change in the machine's load over both.
            small, large = zip(*[(run_small(claims), run_large(claims)) for _ in range(ROUNDS)], strict=True)
            for name, cost in (("CPU", attrgetter("cpu_seconds")), ("time", attrgetter("seconds"))):
                few, many = median(map(cost, small)), median(map(cost, large))
                detail = f"{many * 1000:.1f} ms against {few * 1000:.1f} ms"
                yield Figure(f"Extender {name}, {title}, 5,000 nodes / 500", many / few, 10, detail)
            calls = max(run.calls for run in small + large)
            yield Figure("  Most LINSTOR calls for one request", calls, 2, f"{len(claims)} volumes")


@contextmanager
def _cluster(folder: Path, count: int) -> Iterator[Callable[[list[str]], Run]]:
    """An extender with so many nodes, as a function that measures one round of pods."""
    folder.mkdir()
    names = [f"node-{number}" for number in range(count)]
    nodes = [
        node(name, labels={"topology.kubernetes.io/zone": f"zone-{number % 3}", "linstor/rack": f"rack-{number // 40}"})
        for number, name in enumerate(names)
    ]
    resources = {
        name: {holder: {"disk_state": "UpToDate"} for holder in (names[0], names[number * 20 + 1])}
        for number, name in enumerate(VOLUMES)
    }
    storage = [item for name in VOLUMES for item in bound_claim(name)]
    storage += [storage_class("local", storagePool="pool", layerList="storage")]
    storage += [claim(name, "local", size="1Gi") for name in NEW]
    with (
        FakeApi([*nodes, *storage]) as api,
        simulator() as linstor,
        Extender(folder, write_kubeconfig(folder, api.url), LS_CONTROLLERS=linstor.address) as extender,
    ):
        linstor.replace(parse_state({"nodes": dict.fromkeys(names, "ONLINE"), "resources": resources}))
        extender.wait_until_ready()

        def run(claims: list[str]) -> Run:
            sent = pod(*claims)
            sent["metadata"]["uid"] = "uid"  # so that its event is prepared too
            calls: list[int] = []

            def place() -> None:
                before = linstor.calls
                assert extender.kept(sent, names) == names
                between = linstor.calls
                assert extender.scores(sent, names)[names[0]] == 10
                calls.extend((between - before, linstor.calls - between))

            pods, started = NODES_PER_ROUND // count, time.monotonic()
            cpu = cpu_per_call(extender.process.pid, place, pods)
            return Run((time.monotonic() - started) / pods, cpu, max(calls))

        yield run
