"""An HTTPS server on loopback, through which a local API server calls functions of this process as webhooks."""

import base64
import contextlib
import secrets
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import trustme

from podconform.cluster.embedded.layout import LOOPBACK
from podconform.common.objects import Json
from podconform.review.client import CallFailed

Answer = Callable[[bytes], bytes]  # from a review to its answer; raises CallFailed


class Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.routes: dict[str, Answer] = {}
        self._ca, self._tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(LOOPBACK).configure_cert(self._tls)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def add(self, answer: Answer) -> Json:
        """Returns its `clientConfig`."""
        path = f"/{secrets.token_hex(16)}"  # so that no other local user can reach the webhook through us
        self.routes[path] = answer
        ca_bundle = base64.b64encode(self._ca.cert_pem.bytes()).decode()
        return {"url": f"https://{LOOPBACK}:{self.server_address[1]}{path}", "caBundle": ca_bundle}

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError), self._tls.wrap_socket(request, server_side=True) as tls:
            super().finish_request(tls, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Relay
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        if not (answer := self.server.routes.get(self.path.partition("?")[0])):
            self.send_error(404)
            return
        try:
            status, media, body = 200, "application/json", answer(self.rfile.read(int(self.headers["Content-Length"])))
        except CallFailed as error:
            status, media, body = 502, "text/plain", str(error).encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", media)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        """Silent: the checks report what matters."""
