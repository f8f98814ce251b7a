"""A local API server that only judges whether a pod is valid. It never calls the webhook."""

from collections.abc import Callable
from functools import cached_property

from podconform.cluster.embedded.control_plane import ControlPlane, without_look_ups
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, merge_values
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.engine.fields import ClusterFields
from podconform.kube.api import Api


class Validator:
    def __init__(self, progress: Callable[[str], None]) -> None:
        (self.version,) = select_versions(DEFAULT_VERSION, "embedded")
        self._plane = ControlPlane(self.version, progress, controllers=False, flags=[without_look_ups()])

    def launch(self) -> None:
        """It starts while the probe calls the webhook."""
        try:
            self._plane.launch()
        except CannotTell as error:
            raise CannotTell(f"{error}; --no-validate needs no API server", error.details) from None

    def close(self) -> None:
        self._plane.stop()

    @cached_property
    def fields(self) -> ClusterFields:
        return ClusterFields(self._api)

    def validated(self, pod: Json) -> Json:
        """The pod itself. Raises ApiError if it is invalid, once the fields that this version lacks are dropped."""
        path = self._api.path("Pod", None, pod["metadata"].get("namespace") or "default")
        sent = merge_values(pod, {"metadata": {"managedFields": None}})
        self._api.request("POST", path, sent, query={"dryRun": "All", "fieldValidation": "Ignore"})
        return pod

    @cached_property
    def _api(self) -> Api:
        self._plane.wait_until_serving()
        return self._plane.api
