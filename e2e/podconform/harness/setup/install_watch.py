"""Watches an install, ends it once waiting is of no use, and says which key of the target file to change."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from podconform.cluster.api import ApiError
from podconform.cluster.base import Capability, Cluster
from podconform.cluster.helm import HelmError
from podconform.cluster.waiting import checking_meanwhile, scaled
from podconform.core.errors import CannotTell, Inconclusive
from podconform.core.objects import Json, dig, is_terminating
from podconform.core.stalls import Cause, Stall, stalls_of
from podconform.core.target.model import Target
from podconform.core.workloads import WORKLOAD_KINDS, pod_spec_of
from podconform.harness.evidence import last_words
from podconform.harness.release import Release
from podconform.harness.setup.advice import advice_on_helm, explain

_LIMITS_OF_OURS = (Cause.NO_PROGRAM, Cause.NEEDS_KUBELET)
# How many seconds each may last in a first install. The others may mend themselves, and get the whole time-out.
_PATIENCE = {**dict.fromkeys([*_LIMITS_OF_OURS, Cause.NO_IMAGE, Cause.CRASHES], 0), Cause.HOOK_FAILS: 15}
# With no kubelet nothing is pulled or provisioned, and no node is added.
_PATIENCE_WITH_NO_KUBELET = {Cause.NO_NODE: 5, Cause.NO_POD: 10, Cause.LACKS_OBJECT: 15, Cause.NOT_READY: 30}
_PATIENCE_WITH_KUBELET = {Cause.NO_POD: 30, Cause.HOOK_FAILS: 45}


class _Hopeless(Exception):
    pass


@contextmanager
def watching(
    cluster: Cluster, target: Target, release: Release, objects: Sequence[Json] | None, *, is_first: bool
) -> Iterator[None]:
    """For a block that installs the release. A later install is a check's, and only our own limits end it early.

    `objects` are the target's as rendered, or None for a prerequisite.
    """
    watch = _Watch(cluster, target, release, objects, is_first)
    try:
        with checking_meanwhile(watch.look):
            yield
    except _Hopeless:
        raise (Inconclusive if watch.stalls[0].cause in _LIMITS_OF_OURS else AssertionError)(watch.story) from None
    except (AssertionError, CannotTell) as error:
        if not is_first:
            raise
        with suppress(_Hopeless):
            watch.look()
        if watch.stalls and (not isinstance(error, HelmError) or re.search(r"\bfailed p(re|ost)-install", str(error))):
            raise AssertionError(watch.story) from None
        if isinstance(error, HelmError):
            raise HelmError(f"{error}\n{advice_on_helm(str(error), target)}") from None
        raise


class _Watch:
    def __init__(
        self, cluster: Cluster, target: Target, release: Release, objects: Sequence[Json] | None, is_first: bool
    ) -> None:
        self._cluster, self._target, self._release, self._objects = cluster, target, release, objects
        more = _PATIENCE_WITH_KUBELET if Capability.KUBELET in cluster.capabilities else _PATIENCE_WITH_NO_KUBELET
        self._patience = _PATIENCE | more if is_first else dict.fromkeys(_LIMITS_OF_OURS, 0)
        self._since: dict[tuple[str, Cause], float] = {}
        self._owners: list[Json] = []
        self.stalls: list[Stall] = []  # the one to tell comes first

    def look(self) -> None:
        try:
            stalls = sorted(self._stalls(), key=lambda stall: stall.cause.value)
        except ApiError:  # the install meets it too
            return
        now = time.monotonic()
        self._since = {(s.owner, s.cause): self._since.get((s.owner, s.cause), now) for s in stalls}
        hopeless = [stall for stall in stalls if now - self._since[stall.owner, stall.cause] >= self._limit(stall)]
        # Helm may delete a hook that failed.
        self.stalls = hopeless or stalls or [stall for stall in self.stalls if stall.cause == Cause.HOOK_FAILS]
        if hopeless:
            raise _Hopeless

    @property
    def story(self) -> str:
        stall = self.stalls[0]
        specs = [pod_spec_of(obj) for obj in [*self._owners, *(self._objects or [])]]
        containers = [c for spec in specs for key in ("containers", "initContainers") for c in spec.get(key) or []]
        images = {str(container.get("image")) for container in containers}
        if self._objects is None:  # the target's own pods are yet to come
            images |= {image.repository for image in self._target.images.values()}
        lines = explain(stall, self._target, images, has_kubelet=Capability.KUBELET in self._cluster.capabilities)
        if stall.pod and (log := last_words(self._cluster, stall.pod, stall.container["name"])):
            lines += ["Its log ends with:", *(f"  {line}" for line in log)]
        return "\n".join(lines)

    def _limit(self, stall: Stall) -> float:
        allowance = stall.allowance if stall.cause == Cause.NOT_READY else 0
        return scaled(self._patience.get(stall.cause, float("inf"))) + allowance

    def _stalls(self) -> Iterator[Stall]:
        api, release = self._cluster.api, self._release
        where = None if Capability.DISPOSABLE in self._cluster.capabilities else release.namespace
        kinds = (*WORKLOAD_KINDS, "Job", "ReplicaSet", "Pod")
        found = [obj for kind in kinds for obj in api.list(kind, where) if not is_terminating(obj)]
        self._owners = [obj for obj in found if self._is_awaited(obj)]
        warnings = api.list("Event", where, fields="type=Warning")
        for owner in self._owners:
            uids = {owner["metadata"]["uid"]}
            for obj in found:  # ReplicaSets come before their pods
                if any(reference["uid"] in uids for reference in dig(obj, "metadata", "ownerReferences", default=[])):
                    uids.add(obj["metadata"]["uid"])
            pods = [obj for obj in found if obj["kind"] == "Pod" and obj["metadata"]["uid"] in uids]
            yield from stalls_of(
                owner, pods, [event for event in warnings if event["involvedObject"].get("uid") in uids]
            )

    def _is_awaited(self, obj: Json) -> bool:
        """The release's workloads and install hooks. Nothing waits for its other Jobs."""
        annotations = dig(obj, "metadata", "annotations", default={})
        if obj["kind"] in WORKLOAD_KINDS:
            owner = annotations.get("meta.helm.sh/release-name"), annotations.get("meta.helm.sh/release-namespace")
            return owner == (self._release.name, self._release.namespace)
        is_hook = "-install" in annotations.get("helm.sh/hook", "") and not obj["metadata"].get("ownerReferences")
        is_new = obj["metadata"]["uid"] not in (self._release.baseline or ())
        return is_hook and obj["metadata"]["namespace"] == self._release.namespace and is_new
