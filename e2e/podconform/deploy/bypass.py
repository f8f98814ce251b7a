"""The match condition that keeps controls from the subject's webhooks and policies, and the proof that it did."""

import hashlib
from collections.abc import Callable
from typing import TypeVar

from podconform.common.errors import Unsupported, precondition
from podconform.common.objects import Json, is_written_by_a_program
from podconform.common.timeouts import Timeout
from podconform.common.waiting import eventually, expect
from podconform.deploy.subject import Subject
from podconform.kube.api import CONTROL_MANAGER
from podconform.kube.calls import Calls, count_calls
from podconform.kube.policies import await_policies
from podconform.review.hooks import fails_closed, is_policy, sees_new_pods, sees_new_workloads

T = TypeVar("T")

_ONLY = "podconform-only-"


def only(webhook: str) -> str:
    """The field manager whose requests reach this webhook, and no other of the subject."""
    return f"{_ONLY}{hashlib.sha256(webhook.encode()).hexdigest()[:12]}"


def without(webhook: str) -> str:
    """The field manager whose requests reach all but this webhook."""
    return only(webhook).replace("only", "without")


def condition_for(webhook: str) -> Json:
    """A request from CONTROL_MANAGER bypasses the webhook, so a control pod is the very same pod.

    A delete has no field manager. The suite's clean-up is known by its options, so that no webhook can block it.
    """
    manager = "request.options.fieldManager"
    bypasses = (
        f"{manager} in ['{CONTROL_MANAGER}', '{without(webhook)}']"
        f" || {manager}.startsWith('{_ONLY}') && {manager} != '{only(webhook)}'"
    )
    return {
        "name": "podconform.io/not-a-control",
        "expression": f"request.operation == 'CONNECT' || !has(request.options) || !(has({manager}) && ({bypasses}))"
        " && !(has(request.options.gracePeriodSeconds) && request.options.gracePeriodSeconds == 0"
        " && has(request.options.propagationPolicy) && request.options.propagationPolicy == 'Background')",
    }


class Bypass:
    """`names` are those of the subject's webhooks for new pods, or with `for_all` of every one."""

    def __init__(self, subject: Subject, *, for_all: bool = False) -> None:
        def registered() -> list[Json]:
            webhooks = subject.entries()
            wanted = any(sees_new_pods(webhook) or sees_new_workloads(webhook) for webhook in webhooks)
            expect(wanted, "the release has no mutating webhook or policy for new pods")
            return webhooks

        webhooks = eventually("a webhook", registered, timeout=Timeout.CONTROLLER)
        self.subject = subject
        wanted = [webhook for webhook in webhooks if for_all or sees_new_pods(webhook)]
        self.names: list[str] = list(dict.fromkeys(webhook["name"] for webhook in wanted))  # a policy has many bindings
        self.has_policies = any(map(is_policy, wanted))
        self._ignored = [webhook["name"] for webhook in wanted if not fails_closed(webhook)]
        if not self.names:
            raise Unsupported("the webhook's rules match workloads and no new pod; see `other-requests`")
        # A program that writes its own configuration may drop the condition at any time.
        self.is_rewritten = any(is_written_by_a_program(obj, "webhooks") for obj in self._add_condition())
        self.last_count: Calls | None = None  # None once the webhook may have been called since
        self._in_force = False

    def count(self, operation: str = "CREATE") -> Calls:
        calls = count_calls(self.subject.api, self.names, operation, self._ignored)
        self.last_count = calls if operation == "CREATE" else None
        return calls

    def shown(self, send_controls: Callable[[], T]) -> T:
        """Sends them until they are shown not to have reached the webhook, which is inconclusive if they never are."""

        def bypassed() -> tuple[T]:
            # Only the suite adds the condition, so one that is there after a control was there during it.
            before = None if self.is_rewritten and self._in_force else self.last_count or self.count()
            try:
                return (send_controls(),)  # an empty result is no mismatch
            finally:
                is_kept = not self.is_rewritten or not any(map(_lacks_condition, self.subject.entries()))
                self._in_force = is_kept and (before is None or not (self.count() - before).made)
                if not self._in_force:
                    self._add_condition()  # an upgrade or an operator may have undone it
                    lost = "the webhook's configuration keeps losing the suite's match condition"
                    raise AssertionError(lost if self.is_rewritten else f"{', '.join(self.names)} was called for it")

        with precondition():
            return eventually("a control pod to bypass the webhook", bypassed, timeout=Timeout.ADMISSION)[0]

    def _add_condition(self) -> list[Json]:
        """Returns the configurations as they were."""
        self._add_to_policies()
        configurations = self.subject.configurations()
        for configuration in configurations:
            webhooks = configuration.get("webhooks", [])
            if lacking := [webhook["name"] for webhook in webhooks if _lacks_condition(webhook)]:
                change = {
                    "$setElementOrder/webhooks": [{"name": webhook["name"]} for webhook in webhooks],
                    "webhooks": [{"name": name, "matchConditions": [condition_for(name)]} for name in lacking],
                }
                self.subject.api.patch(configuration, change, style="strategic-merge")
        return configurations

    def _add_to_policies(self) -> None:
        hooks = self.subject.policy_hooks()
        if lacking := {hook.name: hook.policy for hook in hooks if _lacks_condition(hook.entry)}:
            for name, policy in lacking.items():
                change = {"spec": {"matchConditions": [condition_for(name)]}}
                self.subject.api.patch(policy, change, style="strategic-merge")
            with precondition():
                await_policies(self.subject.api, lacking.values())


def _lacks_condition(webhook: Json) -> bool:
    return condition_for(webhook["name"]) not in webhook.get("matchConditions", [])
