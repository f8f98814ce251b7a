"""CPU per review, against the bare webhook."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.figures import Figure, cpu_per_call
from tests.support.fake_api import FakeApi
from tests.support.loopback import write_kubeconfig
from tests.support.scheduler_servers import Webhook
from tests.support.storage_objects import bound_claim, pod, review

ROUNDS, REVIEWS = 5, 600


def measure(folder: Path) -> Iterator[Figure]:
    (folder / "bare").mkdir()
    with (
        FakeApi(bound_claim("data")) as api,
        Webhook(folder, write_kubeconfig(folder, api.url)) as ours,
        Webhook(folder / "bare", "", module="benchmarks.bare_webhook") as bare,
    ):
        for kilobytes in (2, 66):
            sent = _pod_of(kilobytes * 1000)
            assert ours.wait_until_ready().routes(sent) and bare.wait_until_ready().routes(sent)
            body = json.dumps(review(sent), separators=(",", ":")).encode()
            # Taking turns spreads a change in the machine's load over both.
            rounds = [(_cost(ours, body), _cost(bare, body)) for _ in range(ROUNDS)]
            our_cost, bare_cost = map(median, zip(*rounds, strict=True))
            detail = f"{our_cost * 1000:.2f} ms against {bare_cost * 1000:.2f} ms"
            yield Figure(f"CPU per review / bare webhook, {kilobytes} KB pod", our_cost / bare_cost, 2, detail)


def _cost(webhook: Webhook, body: bytes) -> float:
    return cpu_per_call(webhook.process.pid, functools.partial(_send, webhook, body), REVIEWS)


def _send(webhook: Webhook, body: bytes) -> None:
    reply = webhook.request("POST", "/mutate?timeout=10s", body=body, headers={"Content-Type": "application/json"})
    assert b'"patch"' in reply.data


def _pod_of(size: int) -> dict[str, Any]:
    """A pod that is large by many small fields, which cost more to handle than one long string."""
    sent: dict[str, Any] = pod("data", volumes=[{"name": "token", "projected": {"sources": []}}])
    variables: list[dict[str, str]] = []
    sent["spec"]["containers"][0]["env"] = variables
    while len(json.dumps(sent, separators=(",", ":"))) < size:
        variables.append({"name": f"SETTING_{len(variables)}", "value": f"value-{len(variables)}"})
    return sent
