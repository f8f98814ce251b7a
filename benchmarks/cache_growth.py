"""The webhook's memory, start-up and API calls with 1,000 and with 10,000 claims."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.figures import Figure, cpu_seconds
from tests.support.fake_api import FakeApi
from tests.support.loopback import write_kubeconfig
from tests.support.scheduler_servers import Webhook, until
from tests.support.storage_objects import bound_claim, pod

PODS = 1000
# Real objects are mostly fields that the cache has no use for.
BALLAST = {"managedFields": [{"manager": "provisioner", "fieldsV1": {f"f:field-{n}": {} for n in range(80)}}]}


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float
    calls: int


def measure(folder: Path) -> Iterator[Figure]:
    small, large = _run(folder, 1000), _run(folder, 10_000)
    yield Figure("MiB resident with 10,000 claims and volumes", large.mebibytes, 128, "after a second full list")
    yield Figure("API calls per cached pod", large.calls / PODS, 0, f"{large.calls} for {PODS} pods")
    for name, unit, few, many in (
        ("Memory", "MiB", small.mebibytes, large.mebibytes),
        ("Start-up time", "s", small.seconds, large.seconds),
        ("Start-up CPU", "s", small.cpu_seconds, large.cpu_seconds),
    ):
        yield Figure(f"{name}, 10,000 claims / 1,000", many / few, 10, f"{many:.2f} {unit} against {few:.2f} {unit}")


def _run(folder: Path, claims: int) -> Run:
    names = [f"data-{number:036}" for number in range(claims)]
    with FakeApi(_heavy(item) for name in names for item in bound_claim(name)) as api:
        started = time.monotonic()
        with Webhook(folder, write_kubeconfig(folder, api.url)) as webhook:
            webhook.wait_until_ready()
            seconds, cpu = time.monotonic() - started, cpu_seconds(webhook.process.pid)
            until(lambda: api.count("watch") == 3)
            reads = api.count("get") + api.count("list")
            assert all(webhook.routes(pod(name)) for name in names[:: claims // PODS])
            calls = api.count("get") + api.count("list") - reads
            watches = api.count("watch")
            api.interrupt("expire")  # memory peaks when the old copy is held beside a new one
            until(lambda: api.count("watch") >= watches + 3)
            return Run(seconds, cpu, psutil.Process(webhook.process.pid).memory_info().rss / 2**20, calls)


def _heavy(item: dict[str, Any]) -> dict[str, Any]:
    return item | {"metadata": item["metadata"] | BALLAST}
