"""For a webhook that skips dry runs: real pods that never run, and are deleted at once."""

from collections.abc import Collection, Sequence

from podconform.cluster.api import CONTROL_MANAGER, Api, ApiError
from podconform.core.errors import Inconclusive
from podconform.core.objects import Json, dig
from podconform.core.pods.diff import diff_pods
from podconform.harness.examples import schedulable, unschedulable
from podconform.harness.senders import BypassSender


class RealPodSender(BypassSender):
    """Generated pods ask for the host's files and more, so they are stored only in a cluster that is ours."""

    def __init__(self, webhooks: Collection[str], owns: Sequence[str], api: Api, *, is_ours: bool) -> None:
        super().__init__(webhooks, owns, api)
        self._is_ours = is_ours

    def admit(self, pod: Json) -> Json:
        if not self._is_ours:
            raise Inconclusive(f"{self.webhook} skips dry runs, and this check sends real pods only to its own cluster")
        return _create_and_delete(self, pod)


def skips_dry_runs(sender: BypassSender, pod: Json) -> bool:
    """Whether the webhook changes this pod only when it is real. A webhook that came up meanwhile changes both."""
    try:
        control = sender.control(pod)
        if diff_pods(control, sender.admit(pod)) or not diff_pods(control, _create_and_delete(sender, pod)):
            return False
        return not diff_pods(control, sender.admit(pod))
    except ApiError:
        return False


def _create_and_delete(sender: BypassSender, pod: Json) -> Json:
    held = unschedulable(pod, sender.owns)
    stored = sender.api.create(held)
    try:
        if dig(stored, "metadata", "finalizers"):
            path, query = sender.api.path_of(stored), {"fieldManager": CONTROL_MANAGER}
            change = {"metadata": {"finalizers": None}}
            sender.api.request("PATCH", path, change, query=query, content_type="application/merge-patch+json")
        sender.api.delete(stored, grace_seconds=0)
    except ApiError as error:  # which must not read as a refusal of the pod
        raise Inconclusive(f"cannot delete a pod that stood for a dry run: {error}") from None
    return stored if held == pod else schedulable(stored)
