"""Refused pods are handed back to the scheduler when LINSTOR changes, and only then."""

from contextlib import aclosing
from types import SimpleNamespace

import pytest

from linstor_scheduler.extender import requeue
from linstor_scheduler.extender.controllers import find_controllers
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.replicas import VolumeId
from linstor_scheduler.kube.client import Client
from linstor_scheduler.kube.config import find_api_server
from podconform_fixtures.linstor_simulator.state import parse_state
from support.fake_api import FakeApi
from support.loopback import write_kubeconfig
from support.scheduler_servers import simulator

BEFORE = {"nodes": {"a": "OFFLINE"}, "resources": {"data": {"a": {"disk_state": "Inconsistent"}}}}
BACK = BEFORE | {"nodes": {"a": "ONLINE"}}


@pytest.fixture
async def cluster(tmp_path):
    with FakeApi() as api, simulator() as controller:
        controller.replace(parse_state(BEFORE))
        client = Client(find_api_server({"KUBECONFIG": str(write_kubeconfig(tmp_path, api.url))}))
        linstor = Linstor(find_controllers({"LS_CONTROLLERS": controller.address}), 30)
        refused = requeue.RefusedPods(client, linstor)

        async def refuse(key):
            volumes = [VolumeId("data")]
            copies = zip(volumes, await linstor.copies(volumes), strict=True)
            refused.add(key, "uid-1", await linstor.satellites(), copies)

        async def poll(state):
            controller.replace(parse_state(state))
            await refused.poll()
            return [path.split("/")[-2] for path, _, _ in api.patches]

        async with aclosing(client), aclosing(linstor):
            await refuse("apps/web")
            yield SimpleNamespace(
                api=api, controller=controller, refuse=refuse, poll=poll, refused=refused, linstor=linstor
            )


@pytest.mark.parametrize(
    "after",
    [
        BACK,
        BACK | {"fault": "errors", "fault_path": "/v1/view/resources"},
        BEFORE | {"resources": {"data": {"a": {"disk_state": "UpToDate"}}}},
    ],
    ids=["satellite returns", "with the view failing", "replica catches up"],
)
async def test_a_change_annotates_the_pod_once(cluster, after):
    assert await cluster.poll(BEFORE) == []
    assert await cluster.poll(BEFORE | {"fault": "errors"}) == []
    assert await cluster.poll(after) == ["web"]

    ((path, content_type, patch),) = cluster.api.patches
    assert (path, content_type) == ("/api/v1/namespaces/apps/pods/web/status", "application/merge-patch+json")
    assert (patch["metadata"]["uid"], [*patch["metadata"]["annotations"]]) == ("uid-1", [requeue.ANNOTATION])
    calls = cluster.controller.calls
    assert await cluster.poll(BEFORE) == ["web"]
    assert cluster.controller.calls == calls


async def test_a_pod_that_was_refused_for_want_of_an_answer_is_tried_again_with_the_first_one(cluster):
    cluster.refused.add("apps/web", "uid-1", await cluster.linstor.satellites(), [(VolumeId("data"), None)])
    cluster.refused.add("apps/second", "uid-2", None, [])

    assert await cluster.poll(BEFORE | {"fault": "errors"}) == []
    assert await cluster.poll(BEFORE | {"fault": "errors", "fault_path": "/v1/view/resources"}) == ["second"]
    assert await cluster.poll(BEFORE) == ["second", "web"]


@pytest.mark.parametrize(("status", "logged"), [(403, True), (404, False)])
async def test_a_failed_patch_does_not_stop_the_others(cluster, caplog, status, logged):
    cluster.api.refusals["patch", "pods"] = status
    await cluster.refuse("apps/../../secrets")
    await cluster.refuse("apps/second")
    assert await cluster.poll(BACK) == ["web", "second"]
    assert ("Cannot have pod 'apps/web' tried again" in caplog.text) == logged


async def test_the_oldest_pod_makes_room(cluster, monkeypatch):
    monkeypatch.setattr(requeue, "MAX_PODS", 2)
    await cluster.refuse("apps/second")
    await cluster.refuse("apps/third")
    assert await cluster.poll(BACK) == ["second", "third"]


async def test_a_pod_that_the_scheduler_stopped_asking_about_is_forgotten(cluster, monkeypatch):
    monkeypatch.setattr(requeue, "FORGET_SECONDS", 0)
    assert await cluster.poll(BACK) == []
