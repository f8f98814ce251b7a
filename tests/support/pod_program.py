"""A pod's program that shows what it was given: `pod_program.py HOST:PORT [ARGUMENT...]`."""

import json
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

failing = set()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/crash":
            os._exit(3)
        if self.path.startswith("/fail/"):
            failing.add(self.path.removeprefix("/fail"))
        self.send_response(500 if self.path in failing else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"pid": os.getpid(), "arguments": sys.argv[2:], "env": dict(os.environ)}).encode())

    def log_message(self, *_):
        pass


def on_sigterm(*_):
    print("got SIGTERM")
    if "--stubborn" not in sys.argv:
        os._exit(0)


signal.signal(signal.SIGTERM, on_sigterm)
host, port = sys.argv[1].split(":")
ThreadingHTTPServer((host, int(port)), Handler).serve_forever()
