import itertools
from types import SimpleNamespace

import pytest

from podconform.cluster.api import ApiError
from podconform.cluster.waiting import consistently, expect
from podconform.cluster.webhook_calls import Calls
from podconform.core.objects import merge_values
from podconform.harness.availability.load import burst, steady_load

PLAIN = {"metadata": {"name": "plain"}, "spec": {"containers": [{"name": "app"}]}}


class FakeAdmission:
    """Mutates every pod, except that the fifth meets the given mishap."""

    webhook = "hook"

    def __init__(self, mishap=None):
        self._mishap, self._numbers, self.names = mishap, itertools.count(), []
        target = SimpleNamespace(mutated_pods=[{}], owns=("/spec/schedulerName",))
        self.environment = SimpleNamespace(api=self, target=target, examples=SimpleNamespace(pod=lambda _: PLAIN))
        self.sandbox = SimpleNamespace(namespace="sandbox")

    def control(self, pod):
        return pod

    def count(self):
        made = 0 if self._mishap == "never-called" else len(self.names)
        return Calls(made, made, int(self._mishap == "failed-open" and made > 4))

    def create(self, pod, _namespace):
        self.names.append(pod["metadata"]["name"])
        mishap = self._mishap if next(self._numbers) == 4 else None
        if mishap == "refused":
            raise ApiError(500, "failed calling webhook")
        changes = {"unmutated": {}, "only-damaged": {"hostname": "other"}}.get(mishap, {"schedulerName": "linstor"})
        return merge_values(pod, {"spec": changes})


def test_a_burst_makes_each_pod_once():
    admission = FakeAdmission()
    burst(admission, pods=40, concurrency=4)
    assert len(admission.names) == len(set(admission.names)) == 40


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        ("unmutated", "missed 1 of 10 pods"),
        ("only-damaged", "stored unmutated"),
        ("refused", "refused: failed calling webhook"),
        ("failed-open", "1 failed open"),
        ("never-called", "nothing shows"),
    ],
)
def test_one_mishap_fails_a_burst(mishap, words):
    with pytest.raises(AssertionError, match=words):
        burst(FakeAdmission(mishap), pods=10, concurrency=2)


def test_steady_load_surrounds_its_block():
    admission = FakeAdmission()
    with steady_load(admission):
        before = len(admission.names)
    assert 0 < before < len(admission.names)


def test_steady_load_fails_at_its_end():
    with pytest.raises(AssertionError, match="missed 1 of"), steady_load(FakeAdmission("unmutated")):
        pass


def test_steady_load_lets_the_error_of_its_block_through():
    with pytest.raises(KeyError), steady_load(FakeAdmission("never-called")):
        raise KeyError


def test_consistently_ends_at_the_first_mismatch():
    attempts = itertools.count()
    with pytest.raises(AssertionError, match="second"):
        consistently(lambda: expect(next(attempts) < 1, "the second attempt"), seconds=60)
