"""Sends pods through the API server, each beside its control, and proves whether the webhook was called."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import allure

from podconform.common.errors import Inconclusive, NotRun, Unsupported
from podconform.common.objects import Json, dig, labels_of, merge_values, name_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import TimedOut, eventually, expect
from podconform.deploy.bypass import Bypass
from podconform.deploy.environment import Environment
from podconform.deploy.examples import is_gated, schedulable, unschedulable, with_overlay
from podconform.deploy.release import Release
from podconform.deploy.sandbox import Sandbox, is_looked_up
from podconform.deploy.subject import Subject
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import BypassSender, RealPodSender
from podconform.engine.trial import HOW_TO_DECLARE, Fate, Trials, fate_of, is_about_the_pod, is_declared, trial
from podconform.kube.api import CONTROL_MANAGER, ApiError
from podconform.kube.calls import Calls
from podconform.pods.diff import diff_pods
from podconform.pods.merge import without_added
from podconform.pods.workloads import WORKLOADS


class NotAdmitted(AssertionError):
    """A pod that had to be admitted was not, whatever the reason."""

    def __init__(self, webhook: str, error: ApiError, fate: Fate) -> None:
        super().__init__(f"a valid pod was refused with {webhook} in the path: {error}")
        self.error, self.fate = error, fate


class Admission:
    """Admission of pods in one sandbox, by one release."""

    def __init__(self, environment: Environment, release: Subject, sandbox: Sandbox) -> None:
        self.environment, self.subject, self.sandbox = environment, release, sandbox
        self._api, self._target = environment.api, environment.target
        self.sender = BypassSender(Bypass(release), self._target.owns, self._target.denies)
        self.webhook = self.sender.webhook
        if not release.was_awaited and self._target.mutated_pods:
            self.await_webhook()
        if self._target.mutated_pods and not release.skips_dry_runs and any(map(is_looked_up, self._target.manifests)):
            self._await_manifests()
        if release.skips_dry_runs is None and self._target.mutated_pods:
            release.skips_dry_runs = self.sender.skips_dry_runs(self._marker())
        if release.skips_dry_runs:
            self.sender = RealPodSender(self.sender, is_ours=environment.is_disposable)

    @property
    def release(self) -> Release:
        if not isinstance(self.subject, Release):
            raise NotRun.no_chart()
        return self.subject

    def mutate(self, pod: Json) -> list[AdmissionResult]:
        """The pod with each of the target's triggers. Fails unless the webhook answered and changed it."""
        return [self.expect_mutated(self._with_room(pod, part)) for part in self._triggers]

    def run(self, pod: Json) -> AdmissionResult:
        """As `mutate`, with the first trigger, and the pod goes on to a node."""
        result = self.expect_mutated(self._tested(self._with(pod, self._target.trigger)))
        selector = dig(result.stored, "spec", "nodeSelector", default={})
        if selector and not any(selector.items() <= labels_of(node).items() for node in self._api.list("Node")):
            raise Inconclusive(f"the mutated pod cannot run here, as no node has the labels {selector}")
        return result

    def pass_through(self, pod: Json) -> list[AdmissionResult]:
        """The pod in each form that the webhook sees and leaves. It owns nothing there: any change is damage."""
        if self._target.untouched_pods:
            results = [self._tested(self.held(pod, part), owns=()) for part in self._target.untouched_pods]
        else:
            results = [self._tested(self.held(pod, {}))]
            if not results[0].calls.made or (results[0].changes and not results[0].damage):
                raise Unsupported("the target has no pod that the webhook sees and leaves (`pods.untouched`)")
        for result in results:
            self.expect_answered(result.calls)
        return results

    def triggered(self) -> list[AdmissionResult]:
        """Dry runs of a plain pod with each trigger, to make variants of. Fails unless the webhook changes each."""
        results = [self.submit(self.plain(part), dry_run=True) for part in self._triggers]
        return [result if result.changes else self.expect_mutated(result) for result in results]

    def untouched_pods(self) -> list[Json]:
        """Plain pods for a dry run, with no trigger. The webhook may still mutate them, or not see them."""
        return [self.plain(part) for part in self._target.untouched_pods or ({},)]

    def trial(self, pods: Iterable[tuple[str, Json]], *, dry_run: bool = True) -> Trials[AdmissionResult]:
        """Many pods, each after the words that name it. A pod states its own namespace, and none stays stored."""
        sender = self.sender if dry_run else RealPodSender(self.sender, is_ours=self.environment.is_disposable)
        return self._recorded(trial(sender, [(name, sender.case(pod)) for name, pod in pods]))

    def submit(self, pod: Json, *, owns: tuple[str, ...] | None = None, dry_run: bool = False) -> AdmissionResult:
        """Store the pod exactly as it is given. Fails unless it is admitted; raises ApiError if it is invalid."""

        def case() -> Callable[[], AdmissionResult]:
            control = self.sender.control(self._in_sandbox(pod))
            self._expect_intact(pod, control)
            return lambda: self.sender.result(pod, control, self._create(pod, dry_run))

        with allure.step("Submit a pod and its control"):
            trials = self._recorded(trial(self.sender, [("the pod", case)]))
        sent = trials[0]
        if sent.error:
            raise sent.error if sent.fate == Fate.LEFT_OUT else NotAdmitted(self.webhook, sent.error, sent.fate)
        if not sent.result:
            raise AssertionError(f"{self.webhook} did not answer: {trials.calls}")
        control, stored = sent.result.control, sent.result.stored
        if is_gated(pod) and not is_gated(stored):
            control = schedulable(control)  # the gate is ours; `pod-fields` reports a webhook that drops gates
            if not dry_run:
                self._api.delete(stored, grace_seconds=0)  # or it would run
        return replace(
            sent.result, control=control, calls=trials.calls, owns=self.sender.owns if owns is None else owns
        )

    def store(self, pod: Json, *, dry_run: bool = False) -> Json:
        """As `submit`, with no control. It may be a workload too."""
        try:
            return self._create(pod, dry_run)
        except ApiError as error:
            raise NotAdmitted(self.webhook, error, fate_of(error, self.sender.denies)) from None

    def control(self, pod: Json) -> Json:
        """A dry run of the pod that is shown not to have reached the webhook. Raises ApiError if it is invalid."""
        return self.sender.past_the_webhook(partial(self.sender.control, self._in_sandbox(pod)))[0]

    def count(self) -> Calls:
        return self.sender.count()

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Fails unless the webhook was called within the block, and answered every call."""
        before = self.count()
        yield
        self.expect_answered(self.count() - before)

    def expect_answered(self, calls: Calls) -> None:
        expect(calls.made, f"{self.webhook} was never called, so nothing shows what it does to this pod")
        expect(calls.answered == calls.made and not calls.failed_open, f"{self.webhook} did not answer: {calls}")

    def expect_mutated(self, result: AdmissionResult) -> AdmissionResult:
        self.expect_answered(result.calls)
        if not result.is_mutated:
            missed = f"{self.webhook} changed nothing that it owns in a pod that should trigger it"
            raise AssertionError(f"{result.explanation}\n{missed}" if result.damage else missed)
        return result

    def await_webhook(self) -> None:
        """Ready pods take a moment to be reachable. If they never are, each check fails with its own proof."""

        def answers() -> None:
            with self.answering():
                self._api.create(self._marker(), dry_run=True)

        with suppress(TimedOut):
            eventually("the webhook to answer", answers, timeout=Timeout.ADMISSION, in_a_row=3, retry_on=(ApiError,))
        self.subject.was_awaited, self.subject.skips_dry_runs = True, None

    def held(self, pod: Json, trigger: Json) -> Json:
        """The pod with one of the target's pods merged in, and kept from running."""
        return unschedulable(self._with(pod, trigger), self._target.owns)

    def plain(self, trigger: Json) -> Json:
        """For a dry run: a plain pod in the sandbox, with one of the target's pods merged in."""
        return self._in_sandbox(self._with(self.environment.examples.pod("plain"), trigger))

    def owners(self, kind: str) -> list[Json]:
        """A reference to a workload with no pods, as a webhook may look a pod's owner up. Empty if it is refused."""
        (workload,) = (each for each in WORKLOADS if each.kind == kind)
        try:
            owner = self.sandbox.create(workload.object_for(self.plain({})), manager=CONTROL_MANAGER)
        except ApiError as error:
            if not is_about_the_pod(error):
                raise
            return []
        identity = {"apiVersion": workload.api_version, "kind": kind, "name": name_of(owner)}
        return [identity | {"uid": owner["metadata"]["uid"], "controller": True}]

    def _with(self, pod: Json, trigger: Json) -> Json:
        return self.sandbox.with_real_owners(with_overlay(pod, trigger))

    @property
    def _triggers(self) -> tuple[Json, ...]:
        return self._target.trigger, *self._target.mutated_pods[1:]

    def _recorded(self, trials: Trials[AdmissionResult]) -> Trials[AdmissionResult]:
        results = [result for _, result in trials.admitted]
        changed = sum(bool(result.changes) for result in results)
        self.environment.ledger.add_pods(trials.calls, [result.control for result in results], changed)
        return trials

    def _tested(self, pod: Json, owns: tuple[str, ...] | None = None) -> AdmissionResult:
        """As `submit`, for the one pod that a check is about. If that is denied, nothing is shown either way."""
        try:
            return self.submit(pod, owns=owns)
        except NotAdmitted as refusal:
            if refusal.fate not in (Fate.DENIED, Fate.UNEXPLAINED):
                raise
            if is_declared(refusal.error, self.sender.denies):
                raise Unsupported(f"the check's pod is denied on purpose: {refusal.error}") from None
            raise Inconclusive(f"the check's pod is not tested: {refusal.error}\n{HOW_TO_DECLARE}") from None

    def _with_room(self, pod: Json, trigger: Json) -> AdmissionResult:
        """One that only fills in defaults rightly leaves a pod that has them all, so that is sent again without."""
        result = self._tested(self.held(pod, trigger))
        if result.changes or not result.calls.made:
            return result
        with suppress(NotAdmitted):
            roomy = without_added(pod, self.submit(self.plain(trigger), dry_run=True).changes)
            if roomy != pod:
                return self._tested(self.held(roomy, trigger))
        return result

    def _await_manifests(self) -> None:
        """The webhook's cache takes a moment to learn of the objects that were made with the sandbox."""

        def acts() -> None:
            if not self.sender.send(self._marker()).is_mutated:
                before = self.count()
                self.sender.admit(self._marker())
                expect(not (self.count() - before).made, "the webhook sees the pod, and leaves it")

        with suppress(TimedOut):
            eventually(
                "the webhook to see the manifests", acts, timeout=Timeout.CACHE, in_a_row=4, retry_on=(ApiError,)
            )

    def _marker(self) -> Json:
        return self.plain(self._target.trigger)

    def _create(self, obj: Json, dry_run: bool) -> Json:
        self.sender.bypass.last_count = None
        if not dry_run:
            return self.sandbox.create(obj)
        if obj["kind"] == "Pod":
            return self.sender.admit(self._in_sandbox(obj))
        return self._api.create(obj, self.sandbox.namespace, dry_run=True)

    def _in_sandbox(self, pod: Json) -> Json:
        return merge_values(pod, {"metadata": {"namespace": self.sandbox.namespace}})

    def _expect_intact(self, sent: Json, control: Json) -> None:
        """The API server itself drops a field whose gate is off, and then the webhook is not put to the test."""
        if lost := [change.path for change in diff_pods(sent, control) if change.kind == "removed"]:
            reason = f"with no webhook in the path, the cluster drops {', '.join(lost)}"
            raise Inconclusive(reason) if self.environment.is_disposable else Unsupported(reason)
