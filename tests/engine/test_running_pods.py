"""A mutated pod that never ends fails its check only if nothing that it needs is missing."""

from types import SimpleNamespace

import pytest

from podconform.common import waiting
from podconform.common.errors import Inconclusive
from podconform.engine.running import ending_of, unless_held_up

SENT = {"spec": {"initContainers": [{"name": "sidecar", "restartPolicy": "Always"}], "containers": [{"name": "app"}]}}
NATIVE = {"restartPolicy": "Always"}
RUNS = {"state": {"running": {}}, "started": True}
CRASHED = {"state": {"terminated": {"exitCode": 1}}}
AGAIN = {"lastState": CRASHED["state"], "restartCount": 3}
KILLED = {"state": {"terminated": {"exitCode": 137}}, "started": False}
ENDED = {"state": {"terminated": {"exitCode": 0, "message": "done"}}}


def waits(reason):
    return {"state": {"waiting": {"reason": reason}}}


def pod_with(init=(), plain=(), conditions=()):
    """Each container is its name, the rest of its spec, and its status. The app waits, unless it is given."""
    plain = plain or [("app", {}, waits("PodInitializing"))]
    pod = {"kind": "Pod", "metadata": {"name": "p", "uid": "1"}, "spec": {}}
    pod["status"] = {"phase": "Pending", "conditions": list(conditions)}
    for key, containers in (("initContainer", init), ("container", plain)):
        pod["spec"][f"{key}s"] = [{"name": name, **spec} for name, spec, _ in containers]
        pod["status"][f"{key}Statuses"] = [
            {"name": name, "image": f"{name}:1", "ready": False, "restartCount": 0, **status}
            for name, _, status in containers
        ]
    return pod


def unstarted(**status):
    return pod_with() | {"status": {"phase": "Pending", **status}}


def wait_for(pod, events=(), trigger=None, message="done"):
    api = SimpleNamespace(list=lambda kind, *_, **__: [pod] if kind == "Pod" else events)
    sandbox = SimpleNamespace(api=api, namespace="n", refresh=lambda _: pod)
    with unless_held_up(sandbox, SENT, trigger or {}):
        ending = ending_of(sandbox, pod, "app")
        assert ending["message"] == message
        return ending


def mount_failure(uid):
    return {"reason": "FailedMount", "message": 'secret "token" not found', "involvedObject": {"uid": uid}}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(waiting, "_scale", 0.001)


@pytest.mark.parametrize(
    ("pod", "events", "said"),
    [
        (pod_with([("login", {}, RUNS)]), [], "its init container login runs, and does not end"),
        (pod_with([("login", {}, CRASHED)]), [], "its init container login exits with code 1"),
        (pod_with([("proxy", NATIVE, RUNS | {"started": False})]), [], "its init container proxy runs"),
        (pod_with([("proxy", NATIVE, waits("ImagePullBackOff"))]), [], "the image proxy:1.*\n.* under `images`"),
        (pod_with([("proxy", NATIVE, waits("PodInitializing"))]), [], "container proxy.*\n.* --timeout-scale"),
        (pod_with(plain=[("app", {}, waits("ErrImagePull"))]), [], "app: ErrImagePull\n.* under `images`"),
        (pod_with(plain=[("app", {}, waits("CreateContainerConfigError"))]), [], "in `manifests`"),
        (pod_with(), [mount_failure("1")], 'secret "token" not found'),
        (pod_with([("sidecar", NATIVE, KILLED), ("login", {}, CRASHED)]), [], "login exits with code 1"),
        (pod_with(plain=[("app", {}, RUNS), ("agent", {}, CRASHED)]), [], "agent exits with code 1"),
        (unstarted(conditions=[{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]), [], "no node"),
        (unstarted(), [], "no scheduler or kubelet has taken it"),
        (unstarted(phase="Failed", message="Node didn't have enough resource: cpu"), [], "enough resource: cpu"),
    ],
)
def test_a_pod_that_lacks_something_is_inconclusive(pod, events, said):
    with pytest.raises(Inconclusive, match=said):
        wait_for(pod, events=events)


@pytest.mark.parametrize(
    "pod",
    [
        pytest.param(pod_with([("sidecar", {}, RUNS)]), id="its sidecar lost restartPolicy"),
        pytest.param(pod_with([("proxy", NATIVE, RUNS), ("sidecar", {}, RUNS)]), id="the same, after a sound proxy"),
        pytest.param(pod_with([("login", {}, ENDED), ("sidecar", {}, RUNS)]), id="the same, after an init container"),
        pytest.param(pod_with([("sidecar", {}, RUNS), ("proxy", NATIVE, waits("PodInitializing"))]), id="or before it"),
        pytest.param(pod_with([("sidecar", NATIVE, waits("CrashLoopBackOff") | AGAIN)]), id="its sidecar crashes"),
        pytest.param(
            pod_with([("proxy", NATIVE, KILLED), ("sidecar", {}, CRASHED)]), id="its own failure kills a proxy"
        ),
        pytest.param(pod_with(plain=[("app", {}, RUNS), ("proxy", {}, RUNS)]), id="a plain container never ends"),
        pytest.param(
            pod_with([("proxy", NATIVE, CRASHED)], [("app", {}, RUNS)], [{"type": "Initialized", "status": "True"}]),
            id="a proxy crashes after the app has started",
        ),
    ],
)
def test_any_other_pod_that_never_ends_fails(pod):
    with pytest.raises(waiting.TimedOut):
        wait_for(pod, events=[mount_failure("another pod's")])


def test_the_app_may_end_beside_a_plain_container_with_no_image():
    pod = pod_with(plain=[("app", {}, ENDED), ("proxy", {}, waits("ImagePullBackOff"))])

    assert wait_for(pod)["message"] == "done"


def test_a_wrong_ending_fails_whatever_else_is_missing():
    pod = pod_with(plain=[("app", {}, ENDED), ("proxy", {}, waits("ImagePullBackOff"))])

    with pytest.raises(AssertionError, match="another"):
        wait_for(pod, trigger={"spec": {"containers": [{"name": "app", "env": []}]}}, message="another")


def test_the_webhook_is_not_blamed_for_the_triggers_own_programs():
    web, app = ({"spec": {"containers": [{"name": name, "image": "nginx"}]}} for name in ("web", "app"))

    with pytest.raises(Inconclusive, match="the trigger's container web does not end"):
        wait_for(pod_with(plain=[("app", {}, RUNS), ("web", {}, RUNS)]), trigger=web)
    with pytest.raises(Inconclusive, match="replaces the program of the container app"):
        wait_for(pod_with(plain=[("app", {}, ENDED)]), trigger=app, message="another")
    with pytest.raises(waiting.TimedOut):
        wait_for(pod_with([("sidecar", {}, RUNS)], [("web", {}, waits("PodInitializing"))]), trigger=web)
