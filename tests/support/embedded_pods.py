"""Pods of pod_program.py on an embedded cluster."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from podconform.cluster.base import ClusterOptions
from podconform.cluster.embedded.provider import EmbeddedCluster
from podconform.common.objects import dig, name_of
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.common.waiting import eventually, expect
from podconform.target.model import Image

PROGRAM = str(Path(__file__).with_name("pod_program.py"))
IMAGE = Image("example.test/program", programs={"entrypoint": ("python", PROGRAM), "sh": ("sh",)})


def v1(kind, name, **rest):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {"app": name}}, **rest}


def shell(name, script, **rest):
    return {"name": name, "image": IMAGE.repository, "command": ["/bin/sh", "-c", script], **rest}


class Pods:
    def __init__(self, cluster):
        self.api = cluster.api

    def create(self, name, *arguments, spec=None, **container):
        server = {
            "name": "main",
            "image": IMAGE.repository,
            "args": [":8080", *arguments],
            "ports": [{"name": "web", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "web"}, "periodSeconds": 1},
        }
        return self.api.create(v1("Pod", name, spec={"containers": [server | container]} | (spec or {})), "default")

    def until(self, pod, condition):
        def holds():
            now = self.api.get("Pod", name_of(pod), "default")
            expect(now["status"].get("containerStatuses") and condition(now), str(now["status"]))
            return now

        return eventually(f"the pod {name_of(pod)}", holds)

    def ask(self, pod, path="", port=8080, **query):
        return self.api.request("GET", f"{self.api.path_of(pod)}:{port}/proxy/{path}", query=query).json()

    def run(self, pod, code, port=8080):
        """What the pod's program makes of a Python expression: its value, or the name of its exception."""
        return self.ask(pod, "evaluate", port, code=code)["value"]

    def serve(self, name, port, target_port):
        spec = {"selector": {"app": name}, "ports": [{"port": port, "targetPort": target_port}]}
        return self.api.create(v1("Service", name, spec=spec), "default")

    def until_it_gives(self, pod, code, wanted, port=8080):
        eventually(code, lambda: expect((got := self.run(pod, code, port)) == wanted, repr(got)))

    def until_gone(self, pod):
        eventually("its removal", lambda: expect(not self.api.find("Pod", name_of(pod), "default"), "it exists"))


def main_status(pod):
    return pod["status"]["containerStatuses"][0]


def why_waiting(pod):
    return dig(main_status(pod), "state", "waiting", "message", default="")


@contextmanager
def started_cluster(sandbox):
    cluster = EmbeddedCluster(select_versions(DEFAULT_VERSION, "embedded")[0], ClusterOptions())
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CLOUD_PASSWORD", "the user's")
            patch.setenv("PODCONFORM_POD_SANDBOX", sandbox)
            cluster.start({"program": IMAGE, "bare": Image("example.test/no-programs")})
        yield cluster
    finally:
        cluster.stop()
