"""Enough of a Kubernetes API server for the scheduler's servers: discovery, get, paged list and watch."""

import contextlib
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

PLURALS = {
    "PersistentVolumeClaim": "persistentvolumeclaims",
    "PersistentVolume": "persistentvolumes",
    "StorageClass": "storageclasses",
    "Node": "nodes",
    "Pod": "pods",
}
DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/apis": {"groups": []},
    "/api/v1": {"resources": [{"name": "pods", "singularName": "pod", "kind": "Pod", "namespaced": True}]},
}


class FakeApi(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, objects=(), tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.token = None  # the only one accepted, if set
        self.refusals = {}  # a status by (verb, plural)
        self.hanging = set()  # verbs
        self.calls = []  # (verb, plural)
        self.patches = []  # (path, content type, body)
        self.created = []  # (path, body)
        self.store = {plural: {} for plural in PLURALS.values()}
        self.events = []  # an event's resourceVersion is its place here, from 1
        self.interruptions = []
        self.changed = threading.Condition()
        self.put(*objects)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.interrupt("drop")
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up whenever they are stopped."""

    def put(self, *objects, announce=True):
        """Unannounced, a change reaches gets and lists but no watch, as if the watch were lagging."""
        for item in objects:
            self._change("MODIFIED", item, announce)

    def delete(self, item, announce=True):
        self._change("DELETED", item, announce)

    def interrupt(self, how):
        """End every open watch: "end" as on a time-out, "expire" with a 410, or "drop" as on a crash."""
        with self.changed:
            self.interruptions.append(how)
            self.changed.notify_all()

    def count(self, verb, plural=None):
        return sum(call[0] == verb and plural in (None, call[1]) for call in self.calls)

    def _change(self, change, item, announce):
        plural, key = PLURALS[item["kind"]], (item["metadata"].get("namespace"), item["metadata"]["name"])
        with self.changed:
            item = item | {"metadata": item["metadata"] | {"resourceVersion": str(len(self.events) + 1)}}
            if change == "DELETED":
                del self.store[plural][key]
            else:
                self.store[plural][key] = item
            if announce:
                self.events.append((plural, {"type": change, "object": item}))
                self.changed.notify_all()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        query, parts = dict(parse_qsl(url.query)), url.path.split("/")
        if api.token and self.headers["Authorization"] != f"Bearer {api.token}":
            return self._reply(401, {"message": "Unauthorized"})
        if url.path in DISCOVERY:
            return self._reply(200, DISCOVERY[url.path])
        if parts[-1] in api.store:
            verb, plural = "watch" if "watch" in query else "list", parts[-1]
        else:
            verb, plural = "get", parts[-2]
        seen = len(api.interruptions)
        api.calls.append((verb, plural))
        if verb in api.hanging:
            return self.rfile.read()  # until the client gives up
        if status := api.refusals.get((verb, plural)):
            return self._reply(status, {"message": f"cannot {verb} {plural}"})
        if verb == "watch":
            return self._watch(plural, int(query["resourceVersion"]), seen)
        if verb == "list":
            return self._list(plural, query)
        found = api.store[plural].get((parts[-3] if parts[-4] == "namespaces" else None, parts[-1]))
        return self._reply(200, found) if found else self._reply(404, {"message": "not found"})

    def do_PATCH(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.patches.append((self.path, self.headers["Content-Type"], body))
        self._reply(self.server.refusals.get(("patch", "pods"), 200), {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.created.append((self.path, body))
        self._reply(self.server.refusals.get(("create", self.path.split("/")[-1]), 201), {})

    def _list(self, plural, query):
        with self.server.changed:
            everything, version = list(self.server.store[plural].values()), len(self.server.events)
        start = int(query.get("continue", 0))
        end = start + int(query["limit"])
        metadata = {"resourceVersion": str(version), "continue": str(end) if end < len(everything) else ""}
        self._reply(200, {"metadata": metadata, "items": everything[start:end]})

    def _watch(self, plural, version, seen):
        api = self.server
        self.close_connection = True
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        with contextlib.suppress(OSError), api.changed:
            while len(api.interruptions) == seen:
                for event in (event for kind, event in api.events[version:] if kind == plural):
                    self._chunk(json.dumps(event) + "\n")
                version = len(api.events)
                api.changed.wait()
            if api.interruptions[seen] == "expire":
                self._chunk(json.dumps({"type": "ERROR", "object": {"code": 410, "message": "too old"}}) + "\n")
            if api.interruptions[seen] != "drop":
                self._chunk("")

    def _chunk(self, text):
        self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())

    def _reply(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
