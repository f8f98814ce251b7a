import itertools
import re
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from podconform.common import waiting
from podconform.common.errors import Inconclusive
from podconform.common.objects import merge_values
from podconform.common.waiting import consistently, expect
from podconform.engine import load
from podconform.engine.load import burst, steady_load
from podconform.engine.result import Findings
from podconform.kube.api import ApiError, FailedCall
from podconform.kube.calls import Calls

PLAIN = {"metadata": {"name": "plain"}, "spec": {"containers": [{"name": "app"}]}}


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(load, "_PERIOD", 0.005)


class FakeAdmission:
    """Mutates every pod, except that the fifth meets the given mishap."""

    webhook = "hook"

    def __init__(self, mishap=None, side_effects="None", takes=lambda pod: "name" in pod["metadata"]):
        self._mishap, self._numbers, self.names = mishap, itertools.count(), []
        self.events, self.sent, self._takes = [], [], takes
        target = SimpleNamespace(mutated_pods=[{}], more_triggers=(), owns=("/spec/schedulerName",))
        self.environment = SimpleNamespace(api=self, target=target, examples=SimpleNamespace(pod=lambda _: PLAIN))
        self.sandbox = SimpleNamespace(namespace="sandbox")
        self.release = SimpleNamespace(api=self, namespace="home")
        self.subject = SimpleNamespace(skips_dry_runs=False, for_new_pods=lambda: [{"sideEffects": side_effects}])
        self.stored, self.deleted, self.on_create, self._lock = 0, 0, lambda: None, threading.Lock()

    def list(self, kind, *_, **__):
        return list(self.events) if kind == "Event" else []

    def delete(self, _pod, grace_seconds):
        with self._lock:
            self.deleted += 1

    def held(self, pod, _trigger):
        return pod

    def control(self, pod):
        return pod

    def owners(self, kind):
        return [{"kind": kind, "name": "owner"}]

    def submit(self, pod, dry_run):
        return SimpleNamespace(is_mutated=self._takes(pod))

    def count(self):
        made = 0 if self._mishap == "never-called" else len(self.names)
        return Calls(made, made, int(self._mishap == "failed-open" and made > 4))

    def create(self, pod, _namespace, dry_run):
        with suppress(threading.BrokenBarrierError):
            self.on_create()
        if dry_run and self._mishap == "skips-dry-runs":
            return pod
        with self._lock:
            self.stored += not dry_run
        self.sent.append(pod["metadata"])
        pod = merge_values({"metadata": {"name": "podconform-b2x4z"}}, pod)
        self.names.append(pod["metadata"]["name"])
        mishap = self._mishap if next(self._numbers) == 4 else None
        if mishap == "refused":
            raise FailedCall("failed calling webhook", "hook")
        if mishap == "throttled":
            raise ApiError(429, "too many requests")
        changes = {"unmutated": {}, "only-damaged": {"hostname": "other"}}.get(mishap, {"schedulerName": "linstor"})
        return merge_values(pod, {"spec": changes})


def test_a_burst_makes_each_pod_once():
    admission = FakeAdmission(side_effects="NoneOnDryRun")
    burst(admission, pods=40, concurrency=4)
    assert len(admission.names) == len(set(admission.names)) == 40


@pytest.mark.parametrize(
    ("takes", "keys"),
    [
        (lambda _: True, {"generateName", "ownerReferences", "labels"}),
        (lambda pod: "ownerReferences" not in pod["metadata"], {"generateName"}),
        (lambda pod: "name" in pod["metadata"], {"name"}),
    ],
)
def test_a_load_is_as_like_a_controllers_as_the_webhook_takes(takes, keys):
    admission = FakeAdmission(takes=takes)
    burst(admission, pods=4, concurrency=2)
    assert [set(metadata) for metadata in admission.sent] == [keys] * 5


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        ("unmutated", "missed 1 of "),
        ("only-damaged", "admitted unmutated"),
        ("refused", "refused: failed calling webhook"),
        ("failed-open", "1 failed open"),
        ("never-called", "nothing shows"),
    ],
)
def test_one_mishap_fails_a_burst(mishap, words):
    with pytest.raises(AssertionError, match=words):
        burst(FakeAdmission(mishap), pods=10, concurrency=2)


@pytest.mark.parametrize(
    ("admission", "stored"),
    [(FakeAdmission(), 0), (FakeAdmission(side_effects="NoneOnDryRun"), 10), (FakeAdmission("skips-dry-runs"), 10)],
)
def test_real_pods_are_sent_and_deleted_where_dry_runs_prove_less(admission, stored):
    burst(admission, pods=10, concurrency=2)
    assert (admission.stored, admission.deleted) == (stored, stored)


def test_an_overloaded_api_server_is_not_the_webhooks_failure():
    with pytest.raises(Inconclusive, match="did not take 1 pods"):
        burst(FakeAdmission("throttled"), pods=10, concurrency=2)


def test_steady_load_is_concurrent_at_any_scale_and_says_how_many_it_sent(monkeypatch):
    monkeypatch.setattr(waiting, "_scale", 1000)
    admission, findings, all_at_once = FakeAdmission(), Findings(), threading.Barrier(5, timeout=30)
    with steady_load(admission, findings) as steady:
        admission.on_create = all_at_once.wait
        while not steady.has_enough:
            time.sleep(0.01)
        assert not all_at_once.broken
        all_at_once.abort()
        before = len(admission.names)
    assert before < len(admission.names)
    assert int(re.match(r"5 clients sent (\d+) dry-run pods during the event", findings.notes[0])[1]) >= 20


def test_pods_around_the_event_prove_nothing():
    with pytest.raises(Inconclusive, match="It takes 20 pods"), steady_load(FakeAdmission()):
        pass


def test_a_long_gap_proves_nothing():
    stalled = load.Load(FakeAdmission())
    for number in range(20):
        stalled.create(number)
    with pytest.raises(Inconclusive, match="could hide in that gap"):
        stalled.conclude(time.monotonic() + 3, None)


def test_steady_load_fails_at_its_end():
    with pytest.raises(AssertionError, match="missed 1 of"), steady_load(FakeAdmission("unmutated")):
        pass


@pytest.mark.parametrize(
    ("mishap", "reason", "outcome"),
    [
        (None, "NotRunByStandIn", Inconclusive),
        ("unmutated", "NotRunByStandIn", Inconclusive),
        ("unmutated", "FailedPreStopHook", AssertionError),
    ],
)
def test_a_hook_that_was_not_run_or_failed_during_the_load_is_named(mishap, reason, outcome):
    admission = FakeAdmission(mishap)
    admission.events.append({"metadata": {"uid": "1"}, "reason": "NotRunByStandIn", "message": "an earlier one"})

    with pytest.raises(outcome, match="this one") as ended, steady_load(admission):
        admission.events.append({"metadata": {"uid": "2"}, "reason": reason, "message": "this one"})
    assert "earlier" not in str(ended.value)


def test_steady_load_lets_the_error_of_its_block_through():
    with pytest.raises(KeyError), steady_load(FakeAdmission("never-called")):
        raise KeyError


def test_consistently_ends_at_the_first_mismatch():
    attempts = itertools.count()
    with pytest.raises(AssertionError, match="second"):
        consistently(lambda: expect(next(attempts) < 1, "the second attempt"), seconds=60)
