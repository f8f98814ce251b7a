"""A pod's program that shows what it was given: `pod_program.py HOST:PORT [ARGUMENT...]`."""

import json
import os
import signal
import socket  # noqa: F401 (for /evaluate)
import ssl
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlsplit
from urllib.request import Request, urlopen

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
RUN = uuid.uuid4().hex
failing = set()


def get(request, **options):
    try:
        return json.load(urlopen(request, timeout=10, **options))
    except HTTPError as refusal:
        return json.load(refusal)


def ask_api(url):
    request = Request(url, headers={"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"})
    return get(request, context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"))


def answer(path):
    # Only in a network of the pod's own, where nobody else on the machine can call it.
    if path.startswith("/evaluate") and "KUBERNETES_SERVICE_HOST" in os.environ:
        try:
            return {"value": eval(parse_qs(urlsplit(path).query)["code"][0])}
        except OSError as error:
            return {"value": type(error).__name__}
    return {"pid": os.getpid(), "run": RUN, "arguments": sys.argv[2:], "env": dict(os.environ)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/crash":
            os._exit(3)
        if self.path.startswith("/fail/"):
            failing.add(self.path.removeprefix("/fail"))
        self.send_response(500 if self.path in failing else 200)
        self.end_headers()
        self.wfile.write(json.dumps(answer(self.path)).encode())

    def log_message(self, *_):
        pass


def on_sigterm(*_):
    print("got SIGTERM")
    if "--stubborn" not in sys.argv:
        os._exit(0)


signal.signal(signal.SIGTERM, on_sigterm)
host, port = sys.argv[1].split(":")
ThreadingHTTPServer((host, int(port)), Handler).serve_forever()
