"""The extender's peak memory under the worst replies and requests, and the time of an ordinary request meanwhile."""

import contextlib
import json
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3

from benchmarks.figures import Figure, cpu_seconds
from linstor_scheduler.extender.protocol import MAX_CLAIMS, MAX_NODES
from linstor_scheduler.extender.transport import MAX_REPLY_BYTES, MAX_REPLY_ENTRIES
from tests.support.fake_api import FakeApi
from tests.support.loopback import running, write_kubeconfig
from tests.support.scheduler_servers import Extender
from tests.support.storage_objects import bound_claim, claim, node, pod, storage_class

CLAIMS, IDLE_CONNECTIONS, STALLED_CONNECTIONS, CALLERS = 10_000, 900, 100, 20
ONLINE = {"name": "node-a", "connection_status": "ONLINE", "storage_pool_name": "pool"}
PENDING_PODS = 120  # of 10,000 nodes each, which is more than are remembered for their events


class Controller(ThreadingHTTPServer):
    """Answers every call with `reply`, or without end when there is none."""

    reply: bytes | None = None

    def handle_error(self, *_: object) -> None:
        """The extender hangs up on a reply that is too large."""


class _Handler(BaseHTTPRequestHandler):
    server: Controller

    def do_GET(self) -> None:
        reply = self.server.reply
        self.send_response(200)
        self.end_headers()
        for piece in [reply] if reply else [b" " * 2**20] * 1024:
            self.wfile.write(piece)

    def log_message(self, format: str, *args: object) -> None:
        pass


def measure(folder: Path) -> Iterator[Figure]:
    controller = Controller(("127.0.0.1", 0), _Handler)
    claims = ["data", *(f"data-{number:036}" for number in range(CLAIMS))]
    pending = [pod("data") for _ in range(PENDING_PODS)]
    for number, each in enumerate(pending):
        each["metadata"] |= {"name": f"pending-{number}", "uid": "uid"}
    others = [node("node-a"), storage_class("late"), claim("new", "late"), *pending]
    with (
        FakeApi([*others, *(item for name in claims for item in bound_claim(name))]) as api,
        running(controller) as port,
        Extender(folder, write_kubeconfig(folder, api.url), LS_CONTROLLERS=f"127.0.0.1:{port}") as extender,
        contextlib.ExitStack() as idle,
    ):
        extender.wait_until_ready()
        at_rest = _peak(extender)
        controller.reply = _encode([ONLINE])
        for each in pending:
            extender.kept(each, ["node-a", *(f"node-{number}" for number in range(MAX_NODES - 1))])
        for _ in range(IDLE_CONNECTIONS):
            idle.enter_context(socket.create_connection(("127.0.0.1", extender.port)))
        unfinished = b"POST /filter HTTP/1.1\r\nHost: extender\r\nContent-Length: 250000\r\n\r\n" + b" " * 240_000
        for _ in range(STALLED_CONNECTIONS):
            idle.enter_context(socket.create_connection(("127.0.0.1", extender.port))).sendall(unfinished)
        ordinary, large = _encode({"Pod": pod("data", "new"), "NodeNames": ["node-a"]}), _large_requests()
        waits = _waits_beside(extender, [large[0]] * CALLERS) + _waits_beside(extender, large * 2)
        for controller.reply in _large_replies():
            waits += _waits_beside(extender, [("/prioritize", ordinary)] * CALLERS + large[:2])
        yield Figure(
            "Extender's peak memory, MiB", _peak(extender), 256, f"{at_rest:.0f} MiB at rest, with {CLAIMS:,} claims"
        )
        seconds, busy = map(max, zip(*waits, strict=True))
        detail = f"of {len(waits)}; the extender used at most {busy:.2f} s of CPU during one"
        yield Figure("  Longest wait of an ordinary request, s", seconds, 2, detail)
        assert "Traceback" not in extender.log, extender.log[-2000:]


def _large_requests() -> list[tuple[str, bytes]]:
    """Just inside each limit, and far past them."""
    images = [{"names": [f"registry.example/image-{number}@sha256:{'0' * 64}"], "sizeBytes": 1} for number in range(50)]
    whole_nodes = [node(f"node-{number}") | {"status": {"images": images}} for number in range(1000)]
    names = [f"node-{number}" for number in range(MAX_NODES)]
    victims = {name: {"Pods": [{"UID": name}]} for name in names}
    return [
        (path, _encode({"Pod": pod("data")} | arguments))
        for path, arguments in (
            ("/filter", {"Nodes": {"items": [node("node-a") | {"padding": "x" * 19 * 2**20}]}}),
            (
                "/filter",
                {"Nodes": {"items": [node("node-a") | {"padding": [{f"k{n}": f"v{n}"} for n in range(150_000)]}]}},
            ),
            ("/filter", {"Nodes": {"items": whole_nodes}}),
            ("/filter", {"Nodes": {"items": [node("node-a") | {"padding": [[]] * 4_500_000}]}}),
            ("/filter", {"NodeNames": names}),
            ("/prioritize", {"NodeNames": names}),
            ("/preempt", {"NodeNameToMetaVictims": victims}),
            ("/filter", {"NodeNames": ["node-a"], "Pod": pod(*names[:MAX_CLAIMS])}),
        )
    ]


def _large_replies() -> list[bytes | None]:
    def filled(entry: Callable[[int], Mapping[str, object]]) -> bytes:
        return _encode([ONLINE, *({"storage_pool_name": "pool", **entry(n)} for n in range(MAX_REPLY_ENTRIES - 1))])

    return [
        None,
        filled(lambda n: ONLINE | {"name": f"{n:0255}", "net_interfaces": [{"address": f"{n:0200}"}] * 2}),
        filled(lambda n: {"name": "data", "node_name": f"{n:0255}", "layer_object": {"type": "STORAGE"}}),
        _encode([ONLINE | {"props": [[]] * 180_000}]),
        _encode([ONLINE | {"props": [[]] * (MAX_REPLY_BYTES // 4)}]),
    ]


def _waits_beside(extender: Extender, requests: list[tuple[str, bytes]]) -> list[tuple[float, float]]:
    """Sends these at once. Gives the time of each ordinary request meanwhile, and the extender's CPU time in it."""

    def send(path: str, body: bytes) -> None:
        with contextlib.suppress(urllib3.exceptions.HTTPError):  # a caller may be dropped to make room
            extender.request("POST", path, body=body)

    waits: list[tuple[float, float]] = []
    with ThreadPoolExecutor(len(requests)) as pool:
        sent = [pool.submit(send, *request) for request in requests]
        while not waits or wait(sent, timeout=0.1).not_done:
            started, cpu = time.monotonic(), cpu_seconds(extender.process.pid)
            assert extender.kept(pod("data"), ["node-a"]) == ["node-a"]
            waits.append((time.monotonic() - started, cpu_seconds(extender.process.pid) - cpu))
    return waits


def _encode(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def _peak(extender: Extender) -> float:
    status = Path(f"/proc/{extender.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024
