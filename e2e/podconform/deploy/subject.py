"""The mutating webhooks and policies under test. `run`, `probe` and `audit` differ in their kind of subject."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from podconform.common.free_text import register_name
from podconform.common.objects import Json, name_of
from podconform.kube.api import Api
from podconform.kube.policies import list_policies
from podconform.review.hooks import MUTATING, Hook, sees_new_pods
from podconform.review.policies import policy_hooks


class Subject(ABC):
    """It is either installed, as a `Release`, or only `Registered`."""

    api: Api
    disturbances = 0  # how often a check has changed it, or stopped its pods
    was_awaited = True  # whether its webhook has had time to answer since it last changed
    skips_dry_runs: bool | None = None  # whether it changes only real pods; None until `Admission` has tried

    @abstractmethod
    def configurations(self) -> list[Json]:
        """Its MutatingWebhookConfigurations, as they are now."""

    @abstractmethod
    def policies(self) -> list[Json]:
        """Its MutatingAdmissionPolicies and their bindings, as they are now."""

    def hooks(self) -> list[Hook]:
        """The policies, and then the webhooks in the order in which the API server calls them."""
        return self.policy_hooks() + self.webhook_hooks()

    def policy_hooks(self) -> list[Hook]:
        return policy_hooks(self.policies())

    def webhook_hooks(self) -> list[Hook]:
        hooks = [Hook(name_of(obj), entry) for obj in self.configurations() for entry in obj.get("webhooks") or []]
        for hook in hooks:  # one that registers itself may have its name from a setting, which would be masked
            register_name(hook.name)
        return hooks

    def entries(self) -> list[Json]:
        """Of every policy and webhook."""
        return [hook.entry for hook in self.hooks()]

    def for_new_pods(self) -> list[Json]:
        """The policies and webhooks that ask for new pods."""
        return list(filter(sees_new_pods, self.entries()))

    def webhooks(self) -> list[Json]:
        """The webhooks that ask for new pods."""
        return [hook.entry for hook in self.webhook_hooks() if sees_new_pods(hook.entry)]


class Registered(Subject):
    """Known only by what is registered: the configurations of these names or all, and every policy."""

    def __init__(self, api: Api, names: Collection[str] | None = None) -> None:
        self.api, self._names = api, names

    def configurations(self) -> list[Json]:
        return [obj for obj in self.api.list(MUTATING) if self._names is None or name_of(obj) in self._names]

    def policies(self) -> list[Json]:
        return list_policies(self.api)
