"""Sends pods through the API server, each beside its control, and proves whether the webhook was called."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import allure

from podconform.cluster.base import Capability
from podconform.common.errors import Inconclusive, Unsupported, precondition
from podconform.common.objects import Json, dig, is_written_by_a_program, labels_of, merge_values
from podconform.common.waiting import TimedOut, eventually, expect
from podconform.deploy.environment import Environment
from podconform.deploy.examples import is_gated, schedulable, unschedulable, with_overlay
from podconform.deploy.release import Release
from podconform.deploy.sandbox import Sandbox, is_looked_up
from podconform.engine.bypass import BypassGuard
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import BypassSender, RealPodSender, skips_dry_runs
from podconform.kube.api import CONTROL_MANAGER, ApiError
from podconform.kube.calls import Calls
from podconform.pods.diff import diff_pods

__all__ = ["Admission", "AdmissionResult"]


class Admission:
    """Admission of pods in one sandbox, by one release."""

    def __init__(self, environment: Environment, release: Release, sandbox: Sandbox) -> None:
        self.environment, self.release, self.sandbox = environment, release, sandbox
        self._api, self._target = environment.api, environment.target
        self._is_ours = Capability.DISPOSABLE in environment.cluster.capabilities
        webhooks = release.add_bypass_condition()
        self.sender = BypassSender(webhooks, self._target.owns, self._api)
        self.webhook = self.sender.webhook
        self._last_count: Calls | None = None
        if not release.was_awaited:
            self.await_webhook()
        if self._target.mutated_pods and not release.skips_dry_runs and any(map(is_looked_up, self._target.manifests)):
            self._await_manifests()
        if release.skips_dry_runs is None and self._target.mutated_pods:
            release.skips_dry_runs, self._last_count = skips_dry_runs(self.sender, self._marker()), None
        if release.skips_dry_runs:
            self.sender = RealPodSender(webhooks, self._target.owns, self._api, is_ours=self._is_ours)
        if any(is_written_by_a_program(obj, "webhooks") for obj in release.configurations()):
            self.sender.guard = BypassGuard(release, self.count)

    def mutate(self, pod: Json) -> list[AdmissionResult]:
        """The pod with each of the target's triggers. Fails unless the webhook answered and changed it."""
        return [self.expect_mutated(self.submit(self.held(pod, part))) for part in self._target.mutated_pods]

    def run(self, pod: Json) -> AdmissionResult:
        """As `mutate`, with the first trigger, and the pod goes on to a node."""
        result = self.expect_mutated(self.submit(with_overlay(pod, self._target.mutated_pods[0])))
        selector = dig(result.stored, "spec", "nodeSelector", default={})
        if selector and not any(selector.items() <= labels_of(node).items() for node in self._api.list("Node")):
            raise Inconclusive(f"the mutated pod cannot run here, as no node has the labels {selector}")
        return result

    def pass_through(self, pod: Json) -> list[AdmissionResult]:
        """The pod in each form that the webhook sees and leaves. It owns nothing there: any change is damage."""
        if self._target.untouched_pods:
            results = [self.submit(self.held(pod, part), owns=()) for part in self._target.untouched_pods]
        else:
            results = [self.submit(self.held(pod, {}))]
            if not results[0].calls.made or (results[0].changes and not results[0].damage):
                raise Unsupported("the target has no pod that the webhook sees and leaves (`pods.untouched`)")
        for result in results:
            self.expect_answered(result.calls)
        return results

    def untouched_pods(self) -> list[Json]:
        """Plain pods for a dry run, with no trigger. The webhook may still mutate them, or not see them."""
        plain = self.environment.examples.pod("plain")
        return [self._in_sandbox(with_overlay(plain, part)) for part in self._target.untouched_pods or ({},)]

    def submit(self, pod: Json, *, owns: tuple[str, ...] | None = None, dry_run: bool = False) -> AdmissionResult:
        """Store the pod exactly as it is given."""
        with allure.step("Submit a pod and its control"):
            control = self.control(pod)
            self._expect_intact(pod, control)
            before = self._last_count or self.count()
            stored = self.store(pod, dry_run=dry_run)
            calls = self.count() - before
        if is_gated(pod) and not is_gated(stored):
            control = schedulable(control)  # the gate is ours; `pod-fields` reports a webhook that drops gates
            if not dry_run:
                self._api.delete(stored, grace_seconds=0)  # or it would run
        return AdmissionResult(self.webhook, control, stored, calls, self._target.owns if owns is None else owns, pod)

    def store(self, pod: Json, *, dry_run: bool = False) -> Json:
        try:
            if not dry_run:
                return self.sandbox.create(pod)
            if pod["kind"] == "Pod":
                return self.sender.admit(self._in_sandbox(pod))
            return self._api.create(pod, self.sandbox.namespace, dry_run=True)
        except ApiError as error:
            if not error.status:  # the API server did not answer, which is not the webhook's doing
                raise
            raise AssertionError(f"a valid pod was refused with {self.webhook} in the path: {error}") from None

    def control(self, pod: Json) -> Json:
        """A dry run of the pod that is shown not to have reached the webhook. Raises ApiError if it is invalid."""

        def bypassed() -> Json:
            before = self._last_count or self.count()
            try:
                return self._api.create(pod, self.sandbox.namespace, dry_run=True, manager=CONTROL_MANAGER)
            finally:
                if (self.count() - before).made:
                    self.release.add_bypass_condition()  # an upgrade or an operator may have undone it
                    raise AssertionError(f"{self.webhook} was called for it")

        with precondition():
            return eventually("a control pod to bypass the webhook", bypassed, timeout=10)

    def count(self) -> Calls:
        self._last_count = self.sender.count()
        return self._last_count

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Fails unless the webhook was called within the block, and answered every call."""
        before = self.count()
        yield
        self.expect_answered(self.count() - before)

    def expect_answered(self, calls: Calls) -> None:
        expect(calls.made, f"{self.webhook} was never called, so nothing shows what it does to this pod")
        expect(calls.answered == calls.made and not calls.failed_open, f"{self.webhook} did not answer: {calls}")

    def await_webhook(self) -> None:
        """Ready pods take a moment to be reachable. If they never are, each check fails with its own proof."""

        def answers() -> None:
            with self.answering():
                self._api.create(self._marker(), dry_run=True)

        with suppress(TimedOut):
            eventually("the webhook to answer", answers, timeout=10, in_a_row=3, retry_on=(ApiError,))
        self.release.was_awaited, self.release.skips_dry_runs = True, None

    def expect_mutated(self, result: AdmissionResult) -> AdmissionResult:
        self.expect_answered(result.calls)
        if not result.is_mutated:
            missed = f"{self.webhook} changed nothing that it owns in a pod that should trigger it"
            raise AssertionError(f"{result.explanation}\n{missed}" if result.damage else missed)
        return result

    def _await_manifests(self) -> None:
        """The webhook's cache takes a moment to learn of the objects that were made with the sandbox."""

        def acts() -> None:
            if not self.sender.send(self._marker()).is_mutated:
                before = self.count()
                self.sender.admit(self._marker())
                expect(not (self.count() - before).made, "the webhook sees the pod, and leaves it")

        with suppress(TimedOut):
            eventually("the webhook to see the manifests", acts, timeout=5, in_a_row=4, retry_on=(ApiError,))
        self._last_count = None

    def _marker(self) -> Json:
        return self._in_sandbox(with_overlay(self.environment.examples.pod("plain"), self._target.mutated_pods[0]))

    def held(self, pod: Json, trigger: Json) -> Json:
        """The pod with one of the target's pods merged in, and kept from running."""
        return unschedulable(with_overlay(pod, trigger), self._target.owns)

    def _in_sandbox(self, pod: Json) -> Json:
        return merge_values(pod, {"metadata": {"namespace": self.sandbox.namespace}})

    def _expect_intact(self, sent: Json, control: Json) -> None:
        """The API server itself drops a field whose gate is off, and then the webhook is not put to the test."""
        if lost := [change.path for change in diff_pods(sent, control) if change.kind == "removed"]:
            reason = f"with no webhook in the path, the cluster drops {', '.join(lost)}"
            raise Inconclusive(reason) if self._is_ours else Unsupported(reason)
