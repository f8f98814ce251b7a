"""An API server that makes up the pods of many Deployments as it is asked for them."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

REPLICAS = 10
_SPEC = {
    "initContainers": [{"name": "proxy", "image": "proxy", "restartPolicy": "Always"}],
    "containers": [{"name": "app", "image": "app", "env": [{"name": f"V{n}", "value": "x" * 80} for n in range(40)]}],
}
_FIXED = {
    "/version": {"gitVersion": "v1.34.0"},
    "/api/v1": {"resources": [{"name": "pods", "kind": "Pod", "namespaced": True}]},
    "/apis/apps/v1": {"resources": [{"name": "replicasets", "kind": "ReplicaSet", "namespaced": True}]},
}


class ManyPods(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, count, damaged=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.count, self.damaged = count, damaged  # the numbers of the pods that lost their sidecar's policy
        self.refusals = {}  # a status, given once, by the number of a page's first pod

    def pod(self, number):
        lost = {"initContainers": [{"name": "proxy", "image": "proxy"}]} if number in self.damaged else {}
        metadata = _metadata(f"pod-{number:06}", "ReplicaSet", f"app-{number // REPLICAS}")
        return {"metadata": metadata, "spec": _SPEC | lost}


def _metadata(name, kind, owner):
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": True}
    return {"name": name, "uid": name, "namespace": "shop", "ownerReferences": [reference]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        status, query, name = 200, dict(parse_qsl(url.query)), url.path.rpartition("/")[2]
        if name == "pods":
            start = int(query.get("continue", 0))
            end = min(start + int(query.get("limit", self.server.count)), self.server.count)
            body = {"items": [self.server.pod(number) for number in range(start, end)]}
            body["metadata"] = {"continue": str(end) if end < self.server.count else ""}
            if start in self.server.refusals:
                status, body = self.server.refusals.pop(start), {"message": "refused"}
        else:
            replica_set = {"metadata": _metadata(name, "Deployment", name), "spec": {"template": {"spec": _SPEC}}}
            body = _FIXED.get(url.path, replica_set)
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        """Silent."""
