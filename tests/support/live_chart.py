"""Helm releases on a real control plane that has no node."""

import itertools

import pytest

from podconform.cluster.embedded.control_plane import ControlPlane
from podconform.common.objects import name_of
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.common.waiting import eventually, expect
from support.chart import HELMS, Release

_numbers = itertools.count()


@pytest.fixture(scope="module")
def plane():
    plane = ControlPlane(*select_versions(DEFAULT_VERSION, "embedded"))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


@pytest.fixture(params=HELMS, ids="helm{}".format)
def release(request, plane):
    name = f"r{next(_numbers)}"
    release = Release(name, name, request.param, plane.layout.kubeconfig)
    plane.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    yield release
    release.run("uninstall", release.name, "--ignore-not-found")


def report_ready(plane, deployment):
    """No node runs these pods, so their status is set by hand."""

    def ready():
        namespace = deployment["metadata"]["namespace"]
        for pod in plane.api.list("Pod", namespace):
            status = {"conditions": [{"type": "Ready", "status": "True"}]}
            plane.api.patch(pod, {"status": status}, subresource="status", style="strategic-merge")
        live = plane.api.get("Deployment", name_of(deployment), namespace)
        expect(live["status"].get("readyReplicas"), "no pod counts as ready")

    eventually("a ready pod", ready)
