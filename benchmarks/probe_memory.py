"""The peak memory of `podconform probe` against webhooks whose answers are past its limits, or just within them."""

import base64
import json
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.figures import Figure, peak_of
from podconform_fixtures.webhooks.broken import copies_annotation
from podconform_fixtures.webhooks.patches import Behaviour, Json, add, answer, denial, with_response

_MOVES = [add("/b", {}), {"op": "move", "from": "/a", "path": "/b/a"}, {"op": "move", "from": "/b", "path": "/a"}]


def _raw_patch(value: Callable[[], str]) -> Behaviour:
    def behaviour(request: Json) -> Json:
        patch = base64.b64encode(f'[{{"op":"add","path":"/a","value":{value()}}}]'.encode()).decode()
        return with_response(answer(request, []), patchType="JSONPatch", patch=patch)

    return behaviour


WEBHOOKS: dict[str, Behaviour] = {
    "5,000 copies of 100 kB": copies_annotation,
    "a patch of 4 million {}": _raw_patch(lambda: "[" + "{}," * 4_000_000 + "{}]"),
    "a million levels": _raw_patch(lambda: "[" * 10**6 + "]" * 10**6),
    "6,000 moves of 49,000 {}": lambda request: answer(request, [add("/a", [{}] * 49_000), *_MOVES * 3000]),
    "4 million {} beside the patch": lambda request: answer(request, []) | {"a": [{}] * 4_000_000},
    "16 MB of wide text": lambda request: denial(request, "a" * 16_000_000 + "\N{GRINNING FACE}"),
    "many denials of 2 MiB": lambda request: denial(request, "a" * 2**21),
    "many patches of 49,000 {}": _raw_patch(lambda: "[" + "{}," * 49_000 + "{}]"),
    "many patches of 49,000 volumes": lambda request: answer(request, [add("/spec/volumes", [{}] * 49_000)]),
    "many patches of 3 MB": _raw_patch(lambda: json.dumps("a" * 3_000_000)),
}


def measure(folder: Path) -> Iterator[Figure]:
    for name, behaviour in WEBHOOKS.items():
        peak, code = _probe(behaviour)
        yield Figure(f"probe's peak MiB, {name}", peak, 256, f"exit code {code}")


def _probe(behaviour: Behaviour) -> tuple[float, int]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
            body = json.dumps(behaviour(request), ensure_ascii=False).encode()
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/"
            return peak_of("probe", "--no-validate", url)
        finally:
            server.shutdown()
