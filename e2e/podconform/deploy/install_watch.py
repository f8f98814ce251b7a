"""Watches an install, ends it once waiting is of no use, and says which key of the target file to change."""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from podconform.cluster.base import Capability, Cluster
from podconform.common.errors import CannotTell, Inconclusive
from podconform.common.objects import Json, dig, is_terminating
from podconform.common.waiting import checking_meanwhile, scaled
from podconform.deploy.evidence import last_words
from podconform.deploy.programs import advice_on_programs, advice_on_unused, hook_events, name_in
from podconform.deploy.release import Release
from podconform.deploy.stalls import Cause, Stall, stalls_of
from podconform.kube.api import ApiError
from podconform.pods.workloads import WORKLOAD_KINDS, containers_of, pod_spec_of
from podconform.review.policies import POLICY_KINDS
from podconform.target.model import Target
from podconform.target.survey import namespace_wanted
from podconform.tools.helm import HelmError

_NO_KIND = re.compile(r'no matches for kind \\?"(\w+)\\?" in version \\?"([\w./-]+)')
NO_IMAGES_RUN = "The embedded provider runs no images; --provider kind does."
_SLOW = "If it is only slow, raise --timeout-scale."

_LIMITS_OF_OURS = (Cause.NO_PROGRAM, Cause.NEEDS_KUBELET)
# How many seconds each may last. The others may mend themselves, and get the whole time-out.
_PATIENCE = {**dict.fromkeys([*_LIMITS_OF_OURS, Cause.NO_IMAGE, Cause.CRASHES], 0), Cause.HOOK_FAILS: 15}
# With no kubelet nothing is pulled or provisioned, and no node is added.
_PATIENCE_WITH_NO_KUBELET = {Cause.NO_NODE: 5, Cause.NO_POD: 10, Cause.LACKS_OBJECT: 15, Cause.NOT_READY: 30}
_PATIENCE_WITH_KUBELET = {Cause.NO_POD: 30, Cause.HOOK_FAILS: 45}


def explain(stall: Stall, target: Target, images: Collection[str], *, has_kubelet: bool) -> list[str]:
    """`images` are all that the release's pods use."""
    settings = _settings_of(target)
    if stall.cause == Cause.NO_PROGRAM:
        return _explain_program(stall, target, images)
    name = name_in(target, stall.container.get("image", ""))
    programs = f", and `images.{name}.programs`" if name and not has_kubelet else ""
    advice = {
        Cause.NEEDS_KUBELET: f"The embedded provider has none. Use --provider kind, or switch that off in {settings}.",
        Cause.NO_IMAGE: f"Check `images.{name}`."
        if name
        else advice_on_unused(target, images) or "Add it to `images`, with `build`.",
        Cause.NO_POD: f"Change {settings}, or install what it lacks with `prerequisites`.",
        Cause.NO_NODE: f"Change its affinity, nodeSelector, replicas or resources in {settings}.",
        Cause.LACKS_OBJECT: f"Install that with `prerequisites`, or change {settings}. {_SLOW}",
        Cause.NOT_READY: f"{_probes_of(stall.container)}Check {settings}{programs}. {_SLOW}",
    }
    return [f"{stall.owner} {stall.story}", advice.get(stall.cause, f"Check {settings}{programs}.")]


def advice_on_helm(complaint: str, target: Target) -> str:
    if not (kinds := dict.fromkeys(_NO_KIND.findall(complaint))):
        return f"Check {'`chart` and ' if not target.plain else ''}{_settings_of(target)}."
    named = ", ".join(f"{kind} ({version})" for kind, version in kinds)
    if all(kind in POLICY_KINDS for kind, _ in kinds):
        return f"This cluster does not serve {named}. Policies are v1beta1 on 1.34 and 1.35, and v1 later: see --k8s."
    return (
        f"This cluster does not serve {named}. Name the chart or file with the CustomResourceDefinitions under "
        f"`prerequisites`, or leave those objects out in {_settings_of(target)}."
    )


def _explain_program(stall: Stall, target: Target, images: Collection[str]) -> list[str]:
    """For one that only the cluster shows. The stand-in refuses a pod as a whole, so each container is looked at."""
    lines = [*advice_on_programs(stall.owner, containers_of(stall.pod), target), advice_on_unused(target, images)]
    return [*filter(None, lines), NO_IMAGES_RUN]


def _probes_of(container: Json) -> str:
    probe = container.get("startupProbe") or container.get("readinessProbe") or {}
    action = probe.get("httpGet") or probe.get("tcpSocket")
    return (
        f"It is probed at port {action['port']}{action.get('path', '') and ', ' + action['path']}. " if action else ""
    )


def _settings_of(target: Target) -> str:
    if not target.plain:
        return "`values`"
    return "`kustomize`" if target.plain.kustomize else "`files`"


class _Hopeless(Exception):
    pass


@contextmanager
def watching(cluster: Cluster, target: Target, release: Release, objects: Sequence[Json] | None) -> Iterator[None]:
    """For a block that installs the release. `objects` are the target's as rendered, or None for a prerequisite."""
    watch = _Watch(cluster, target, release, objects)
    try:
        with checking_meanwhile(watch.look):
            yield
    except _Hopeless:
        raise (Inconclusive if watch.stalls[0].cause in _LIMITS_OF_OURS else AssertionError)(watch.story) from None
    except (AssertionError, CannotTell) as error:
        with suppress(_Hopeless):
            watch.look()
        # Helm waits only for hooks, so a server that is still starting does not explain its error.
        is_hooks = any(stall.owner.startswith(("Job ", "Pod ")) for stall in watch.stalls)
        if watch.stalls and (not isinstance(error, HelmError) or is_hooks):
            raise AssertionError(watch.story) from None
        if isinstance(error, HelmError):
            raise HelmError(f"{error}\n{advice_on_helm(str(error), target)}") from None
        raise


class _Watch:
    def __init__(self, cluster: Cluster, target: Target, release: Release, objects: Sequence[Json] | None) -> None:
        self._cluster, self._target, self._release, self._objects = cluster, target, release, objects
        more = _PATIENCE_WITH_KUBELET if Capability.KUBELET in cluster.capabilities else _PATIENCE_WITH_NO_KUBELET
        self._patience = _PATIENCE | more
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
        if not self._target.namespace and (wanted := namespace_wanted(self._objects or [], self._release.namespace)):
            lines.append(f"It also has objects in {wanted}. If it must be installed there, set `namespace: {wanted}`.")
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
            return owner == (self._release.name, self._release.namespace) and not self._release.is_left_out(obj)
        is_hook = "-install" in hook_events(obj) and not obj["metadata"].get("ownerReferences")
        is_new = obj["metadata"]["uid"] not in (self._release.baseline or ())
        return is_hook and obj["metadata"]["namespace"] == self._release.namespace and is_new
