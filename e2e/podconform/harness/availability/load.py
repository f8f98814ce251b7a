"""Many pods that trigger the webhook, and the proof that it missed none of them."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import allure

from podconform.cluster.api import ApiError
from podconform.cluster.waiting import eventually, expect, scaled
from podconform.core.objects import Json, merge_values, name_of
from podconform.core.pods.diff import diff_pods
from podconform.core.pods.ownership import unowned
from podconform.harness.admission import Admission
from podconform.harness.examples import unschedulable, with_overlay

# No scheduler looks at such a pod, so the load falls on admission alone.
_GATED = {"spec": {"schedulingGates": [{"name": "podconform.io/load"}]}}
_PAUSE = 0.05
_SLOWS_BY_HALF_AFTER = 200  # pods; a long block gets fewer each second, and the limit lasts ten minutes
_LIMIT = 2000
_MARGIN = 3  # pods before and after a block


class Load:
    """The target's triggers in turn. `create` may be called from many threads."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        plain = merge_values(admission.environment.examples.pod("plain"), _GATED)
        self._pods = [unschedulable(with_overlay(plain, part)) for part in admission.environment.target.mutated_pods]
        self._controls = [admission.control(pod) for pod in self._pods]
        self._results: dict[int, Json | ApiError] = {}
        self._calls_before = admission.count()

    @property
    def sent(self) -> int:
        return len(self._results)

    def create(self, number: int) -> None:
        pod = self._pods[number % len(self._pods)]
        try:
            self._results[number] = self._admission.environment.api.create(
                _renamed(pod, f"{name_of(pod)}-{number}"), self._admission.sandbox.namespace
            )
        except ApiError as error:
            self._results[number] = error

    def wait_for_more(self, count: int) -> None:
        wanted = self.sent + count
        eventually("the load's pods", lambda: expect(self.sent >= wanted, f"it stopped at {self.sent}"), timeout=120)

    def expect_none_missed(self) -> None:
        calls = self._admission.count() - self._calls_before
        missed = [fate for number in sorted(self._results) if (fate := self._mishap(number))]
        story = f"{self._admission.webhook} missed {len(missed)} of {self.sent} pods, and {calls}"
        expect(not missed and not calls.failed_open, "\n".join([story, *missed[:3]]))
        expect(calls.answered, f"nothing shows that {self._admission.webhook} mutated the pods: {calls}")

    def _mishap(self, number: int) -> str | None:
        result = self._results[number]
        if isinstance(result, ApiError):
            return f"pod {number} was refused: {result}"
        changes = diff_pods(_renamed(self._controls[number % len(self._controls)], name_of(result)), result)
        if changes == unowned(changes, self._admission.environment.target.owns):
            return f"pod {name_of(result)} was stored unmutated"
        return None


def burst(admission: Admission, *, pods: int, concurrency: int) -> None:
    """Fails unless every pod is mutated."""
    load = Load(admission)
    pool = ThreadPoolExecutor(concurrency)
    with allure.step(f"Create {pods} pods, {concurrency} at a time"):
        try:
            list(pool.map(load.create, range(pods)))
        finally:
            pool.shutdown(cancel_futures=True)
    load.expect_none_missed()


@contextmanager
def steady_load(admission: Admission) -> Iterator[Load]:
    """Pods are created before, during and after the block, and it fails unless every one is mutated.

    The block must not restart the API server, whose counters are the proof, nor call `admission` itself.
    """
    load, done = Load(admission), threading.Event()

    def keep_creating() -> None:
        for number in range(_LIMIT):
            load.create(number)
            if done.wait(scaled(_PAUSE) * (1 + number / _SLOWS_BY_HALF_AFTER)):
                return

    with ThreadPoolExecutor(1) as background:
        creating = background.submit(keep_creating)
        try:
            load.wait_for_more(_MARGIN)
            yield load
            load.wait_for_more(_MARGIN)
        finally:
            done.set()
    creating.result()
    load.expect_none_missed()


def _renamed(pod: Json, name: str) -> Json:
    return pod | {"metadata": pod["metadata"] | {"name": name}}
