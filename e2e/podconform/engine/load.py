"""Many pods that trigger the webhook, and the proof that it missed none of them."""

import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

import allure

from podconform.cluster.base import FAILED_HOOK, NOT_RUN_BY_STAND_IN
from podconform.common.errors import Inconclusive, precondition
from podconform.common.objects import Json, dig, merge_values, name_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import TimedOut, eventually, expect, scaled
from podconform.engine.admission import Admission, NotAdmitted
from podconform.engine.repetition import unnamed
from podconform.engine.result import Findings
from podconform.kube.api import ApiError, Denial
from podconform.kube.workloads import expect_none_stopping
from podconform.pods.diff import diff_pods
from podconform.pods.ownership import unowned

_CLIENTS = 5
_PERIOD = 0.1  # not scaled: an outage is no longer because we are more patient
_ENOUGH = 20  # pods during an event
_LONGEST_GAP = 2  # seconds with no pod sent


class _Pod(NamedTuple):
    pod: Json
    namespace: str
    control: Json | None  # None for one that is left as it is, so that only the API server's counts show a miss


class Load:
    """The target's triggers in turn, and a pod for each other webhook. `create` may be called from many threads."""

    def __init__(self, admission: Admission) -> None:
        self._admission, self._api = admission, admission.environment.api
        plain = admission.environment.examples.pod("plain")
        # A controller would act on real pods that name it.
        owners = admission.owners("ReplicaSet") if self._has_no_side_effects() else []
        held = [admission.held(plain, part) for part in admission.environment.target.mutated_pods]
        pods = [_as_controllers_send(admission, pod, owners) for pod in held]
        self._pods = [_Pod(pod, admission.sandbox.namespace, admission.control(pod)) for pod in pods]
        self._pods += _for_other_webhooks(admission)
        self._dry_run = self._dry_runs_prove_the_same()
        self.what = "dry-run pods" if self._dry_run else "pods"
        self._sent_at: list[float] = []
        self.missed: list[str] = []
        self._unanswered: list[ApiError] = []
        self._calls_before = admission.count()
        self._earlier_hooks = self._troubled_hooks()
        self.event_began = time.monotonic()

    @property
    def sent(self) -> int:
        return len(self._sent_at)

    @property
    def has_enough(self) -> bool:
        """Whether the event has met enough pods. A short one can be repeated until it has."""
        return len(self._sent_since(self.event_began)) >= _ENOUGH

    def create(self, number: int) -> None:
        began = time.monotonic()
        try:
            pod = self._send(number, dry_run=self._dry_run)
        except ApiError as error:
            if error.status in (0, 429) and not isinstance(error, Denial):  # the API server's own trouble
                self._unanswered.append(error)
                return
            self.missed.append(f"pod {number} was refused: {error}")
        else:
            if not self._is_mutated(number, pod):
                self.missed.append(f"pod {name_of(pod)} was admitted unmutated")
            if not self._dry_run:
                with suppress(ApiError):  # the sandbox is cleared anyway, but would take long over thousands
                    self._api.delete(pod, grace_seconds=0)
        self._sent_at.append(began)

    def wait_for_more(self, count: int) -> None:
        wanted = self.sent + count
        try:
            eventually(
                "the load's pods",
                lambda: expect(self.sent >= wanted, f"it stopped at {self.sent}"),
                timeout=Timeout.WORK,
            )
        except TimedOut as error:
            self.expect_none_missed()
            raise Inconclusive(str(error)) from None

    def expect_none_missed(self) -> None:
        webhook, calls = self._admission.webhook, self._admission.count() - self._calls_before
        story = f"{webhook} missed {len(self.missed)} of {self.sent} pods, and {calls}"
        hooks = self._new_troubled_hooks()
        if unrun := [message for message, reason in hooks.items() if reason == NOT_RUN_BY_STAND_IN]:
            raise Inconclusive(f"a pod may stop otherwise on a real node: {unrun[0]}\n{story}")
        expect(not self.missed and not calls.failed_open, "\n".join([story, *self.missed[:3], *hooks]))
        if self._unanswered:
            raise Inconclusive(f"the API server did not take {len(self._unanswered)} pods: {self._unanswered[0]}")
        expect(calls.answered, f"nothing shows that {webhook} mutated the pods: {calls}")

    def conclude(self, event_ended: float, findings: Findings | None) -> None:
        """Fails if a pod was missed. Inconclusive if too few were sent during the event for an outage to show."""
        during = [moment for moment in self._sent_since(self.event_began) if moment <= event_ended]
        gap = max(later - earlier for earlier, later in itertools.pairwise([self.event_began, *during, event_ended]))
        story = (
            f"{_CLIENTS} clients sent {len(during)} {self.what} during the event, which took"
            f" {event_ended - self.event_began:.1f} s; the longest gap was {gap:.1f} s"
        )
        if findings:
            for note in story, *self._new_troubled_hooks():
                findings.note(note)
        self.expect_none_missed()
        if len(during) < _ENOUGH:
            raise Inconclusive(f"{story}. It takes {_ENOUGH} pods to show that none is missed")
        if gap > scaled(_LONGEST_GAP):
            raise Inconclusive(f"{story}. An outage could hide in that gap; a slow cluster needs --timeout-scale")

    def _troubled_hooks(self) -> dict[str, Json]:
        """The Events of preStop hooks that failed or were not run, by uid."""
        events = self._api.list("Event", self._admission.release.namespace, fields="type=Warning")
        return {e["metadata"]["uid"]: e for e in events if e.get("reason") in (FAILED_HOOK, NOT_RUN_BY_STAND_IN)}

    def _new_troubled_hooks(self) -> dict[str, str]:
        """Those since the load began, as message to reason."""
        return {
            e["message"]: e["reason"] for uid, e in self._troubled_hooks().items() if uid not in self._earlier_hooks
        }

    def _sent_since(self, moment: float) -> list[float]:
        return sorted(began for began in self._sent_at if began >= moment)

    def _has_no_side_effects(self) -> bool:
        subject = self._admission.subject
        return not subject.skips_dry_runs and all(entry["sideEffects"] == "None" for entry in subject.for_new_pods())

    def _dry_runs_prove_the_same(self) -> bool:
        """Not if the webhook does more for a real pod, or skips dry runs."""
        if not self._has_no_side_effects():
            return False
        try:
            return all(self._is_mutated(n, self._send(n, dry_run=True)) for n in range(len(self._pods)))
        except ApiError:
            return False

    def _send(self, number: int, *, dry_run: bool) -> Json:
        pod, namespace, _ = self._pods[number % len(self._pods)]
        numbered = _renamed(pod, f"{name_of(pod)}-{number}") if "name" in pod["metadata"] else pod
        return self._api.create(numbered, namespace, dry_run=dry_run)

    def _is_mutated(self, number: int, pod: Json) -> bool:
        if not (control := self._pods[number % len(self._pods)].control):
            return True
        changes = diff_pods(_renamed(control, name_of(pod)), pod)
        return changes != unowned(changes, self._admission.environment.target.owns)


def _as_controllers_send(admission: Admission, pod: Json, owners: list[Json]) -> Json:
    """All alike, with no name, and with an owner. Less so for a webhook that leaves such a pod, as others judge."""
    nameless = unnamed(pod)
    marks = {"ownerReferences": owners, "labels": {"pod-template-hash": "5d8f9c7b6"}}
    is_free = owners and not dig(pod, "metadata", "ownerReferences")
    for candidate in (merge_values(nameless, {"metadata": marks}), nameless) if is_free else (nameless,):
        with suppress(AssertionError, ApiError, Inconclusive):
            if admission.submit(candidate, dry_run=True).is_mutated:
                return candidate
    return pod


def _for_other_webhooks(admission: Admission) -> Iterator[_Pod]:
    environment = admission.environment
    for triggers in environment.target.more_triggers:
        with environment.using(triggers):
            elsewhere = Admission(environment, admission.subject, environment.new_sandbox())
        for part in triggers.mutated or triggers.untouched:
            pod = elsewhere.held(environment.examples.pod("plain"), part)
            with suppress(NotAdmitted):  # the checks about pods judge that
                result = elsewhere.submit(pod, dry_run=True)
                yield _Pod(pod, elsewhere.sandbox.namespace, result.control if result.is_mutated else None)


def burst(admission: Admission, *, pods: int, concurrency: int, findings: Findings | None = None) -> None:
    """Fails unless every pod is mutated."""
    load = Load(admission)

    def create(number: int) -> None:
        if not load.missed:  # one settles it, and the next may each take a whole time-out
            load.create(number)

    pool = ThreadPoolExecutor(concurrency)
    with allure.step(f"Create {pods} pods, {concurrency} at a time"):
        try:
            list(pool.map(create, range(pods)))
        finally:
            pool.shutdown(cancel_futures=True)
    if findings:
        seconds = time.monotonic() - load.event_began
        findings.note(f"{concurrency} clients sent {load.sent} {load.what} in {seconds:.1f} s")
    load.expect_none_missed()


@contextmanager
def steady_load(admission: Admission, findings: Findings | None = None) -> Iterator[Load]:
    """Pods are created before, during and after the block, and it fails unless every one is mutated.

    The block must not restart the API server, whose counters are the proof, nor call `admission` itself.
    """
    release = admission.release
    with precondition():  # a call that is lost as an earlier check's pod ends must not be blamed on this event
        eventually(
            "old pods to go", lambda: expect_none_stopping(release.api, release.namespace), timeout=Timeout.ROLLOUT
        )
    load, numbers, done = Load(admission), itertools.count(), threading.Event()

    def keep_creating() -> None:
        # All clients send on the same tick. The API server then needs several connections, and soon dials a new one.
        while not done.wait(_PERIOD - time.monotonic() % _PERIOD):
            load.create(next(numbers))

    with ThreadPoolExecutor(_CLIENTS) as pool:
        clients = [pool.submit(keep_creating) for _ in range(_CLIENTS)]
        try:
            load.wait_for_more(2 * _CLIENTS)
            load.event_began = time.monotonic()
            yield load
            event_ended = time.monotonic()
            load.wait_for_more(2 * _CLIENTS)
        finally:
            done.set()
    for client in clients:
        client.result()
    load.conclude(event_ended, findings)


def _renamed(pod: Json, name: str) -> Json:
    return pod | {"metadata": pod["metadata"] | {"name": name}}
