"""Servers that a test runs on loopback, and how a client finds them."""

import contextlib
import json
import socket
import threading


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(server):
    """Serves in a thread, and gives the port."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def write_kubeconfig(folder, url, cluster=None, user=None):
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": url} | (cluster or {})}],
        "users": [{"name": "test", "user": user or {}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"
