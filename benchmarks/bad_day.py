"""The webhook's peak memory under hostile input, and how long an ordinary review waits meanwhile."""

import contextlib
import gzip
import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import orjson
import urllib3

from benchmarks.figures import Figure, cpu_seconds
from tests.support.fake_api import FakeApi
from tests.support.large_reviews import HEAD, LARGEST_PODS, connect, review_with_items
from tests.support.loopback import write_kubeconfig
from tests.support.scheduler_servers import Webhook
from tests.support.storage_objects import bound_claim, pod, review

CLAIMS, CONNECTIONS = 10_000, 900
MIB = 2**20


def measure(folder: Path) -> Iterator[Figure]:
    """All on one process with a full cache, so that what one input leaves behind counts against the next."""
    names = ["data", *(f"data-{number:036}" for number in range(CLAIMS))]
    with (
        FakeApi(item for name in names for item in bound_claim(name)) as api,
        Webhook(folder, write_kubeconfig(folder, api.url)) as webhook,
    ):
        webhook.wait_until_ready()
        status = Path(f"/proc/{webhook.process.pid}/status")
        for name, load in _loads(webhook):
            status.with_name("clear_refs").write_text("5")  # starts the peak anew
            with _ordinary_reviews(webhook) as waits:
                detail = load()
            peak = int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 1024
            yield Figure(f"Peak MiB: {name}", peak, 256, detail)
            seconds, busy = map(max, zip(*waits, strict=True))
            detail = f"of {len(waits)}; the webhook used at most {busy:.2f} s of CPU during one"
            yield Figure("  Longest wait of an ordinary review, s", seconds, 2, detail)
        assert "Traceback" not in webhook.log, webhook.log[webhook.log.find("Traceback") :][:3000]


def _loads(webhook: Webhook) -> Iterator[tuple[str, Callable[[], str]]]:
    def post(body: bytes, count: int = 1, headers: dict[str, str] | None = None) -> str:
        def send(_: int) -> str:
            try:
                reply = webhook.request("POST", "/mutate?timeout=1s", body=body, headers=headers)
            except urllib3.exceptions.HTTPError:
                return "dropped"
            return "routed" if b'"patch"' in reply.data else f"HTTP {reply.status}"

        with ThreadPoolExecutor(count) as pool:
            return ", ".join(f"{n} {what}" for what, n in Counter(pool.map(send, range(count))).items())

    def route(body: bytes, count: int = 1) -> str:
        outcome = post(body, count)
        assert outcome == f"{count} routed", outcome
        return outcome

    def beside(count: int, sent: bytes, then: Callable[[], str], tls: bool = True) -> str:
        with contextlib.ExitStack() as held:
            for _ in range(count):
                with contextlib.suppress(OSError):  # it was dropped, or is not being read
                    connection: socket.socket = held.enter_context(connect(webhook, tls=tls))
                    connection.settimeout(0.1)
                    connection.sendall(sent)
            return then()

    large = orjson.dumps(review(pod("data", annotations={"large": "x" * 19 * MIB})))
    largest = [make() for make in LARGEST_PODS.values()]
    # Kept whole, and just within the limit on parsing.
    costly = orjson.dumps(review(pod("data"), resource=[{f"k{n}": f"v{n}"} for n in range(140_000)]))
    missing = orjson.dumps(review(pod(*(f"absent-{n}" for n in range(50_000)), "data")))
    bomb = gzip.compress(b" " * 200 * MIB, 1)
    headers = b"POST /mutate HTTP/1.1\r\n" + b"".join(b"X-%d: %s\r\n" % (n, b"x" * 8000) for n in range(20))

    def worst() -> str:
        return f"{route(large, 3)}; {route(costly, 3)}"

    yield "20 reviews of 19 MiB at once", lambda: route(large, 20)
    yield "4.5 million list items", lambda: f"{route(review_with_items('args'))}; {post(review_with_items('volumes'))}"
    yield "the largest pods", lambda: "; ".join(route(body) for body in largest)
    yield "50,000 missing claims", lambda: route(missing, 2)
    yield "20 compressed bodies", lambda: post(bomb, 20, {"Content-Encoding": "gzip"})
    yield "20 stalled senders of 19 MiB", lambda: beside(20, HEAD % len(large) + large[:-1], lambda: route(large))
    yield "900 idle connections", lambda: beside(CONNECTIONS, b"", worst, tls=False)
    yield "900 idle TLS connections", lambda: beside(CONNECTIONS, b"", worst)
    yield "900 stalled in their headers", lambda: beside(CONNECTIONS, headers, worst)
    yield "900 stalled in their bodies", lambda: beside(CONNECTIONS, HEAD % MIB + large[: MIB // 5], worst)


@contextlib.contextmanager
def _ordinary_reviews(webhook: Webhook) -> Iterator[list[tuple[float, float]]]:
    """Ten a second, each on a new connection. Gives the time that each took, and the webhook's CPU time in it."""
    waits: list[tuple[float, float]] = []
    over, body = threading.Event(), orjson.dumps(review(pod("data")))

    def keep_asking() -> None:
        while not waits or not over.wait(0.1):
            started, cpu = time.perf_counter(), cpu_seconds(webhook.process.pid)
            with connect(webhook) as connection:
                connection.sendall(HEAD % len(body) + body)
                assert b" 200 " in connection.recv(64)
            waits.append((time.perf_counter() - started, cpu_seconds(webhook.process.pid) - cpu))

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        try:
            yield waits
        finally:
            over.set()
        asking.result()
