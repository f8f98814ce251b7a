"""The mutating webhooks under test. `run`, `probe` and `audit` differ in which kind of subject they have."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from podconform.common.objects import Json, name_of
from podconform.kube.api import Api
from podconform.review.hooks import MUTATING, Hook, sees_new_pods


class Subject(ABC):
    """It is either installed, as a `Release`, or only `Registered`."""

    api: Api
    disturbances = 0  # how often a check has changed it, or stopped its pods
    was_awaited = True  # whether its webhook has had time to answer since it last changed
    skips_dry_runs: bool | None = None  # whether it changes only real pods; None until `Admission` has tried

    @abstractmethod
    def configurations(self) -> list[Json]:
        """Its MutatingWebhookConfigurations, as they are now."""

    def hooks(self) -> list[Hook]:
        """In the order in which the API server calls them."""
        return [Hook(name_of(obj), entry) for obj in self.configurations() for entry in obj.get("webhooks") or []]

    def all_webhooks(self) -> list[Json]:
        return [hook.entry for hook in self.hooks()]

    def webhooks(self) -> list[Json]:
        """The webhooks that ask for new pods."""
        return [webhook for webhook in self.all_webhooks() if sees_new_pods(webhook)]


class Registered(Subject):
    """Known only by its configurations: those of these names, or all that the cluster has."""

    def __init__(self, api: Api, names: Collection[str] | None = None) -> None:
        self.api, self._names = api, names

    def configurations(self) -> list[Json]:
        return [obj for obj in self.api.list(MUTATING) if self._names is None or name_of(obj) in self._names]
