"""What a run's options come to: a provider, versions and a target. Bad options end here, before anything starts."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from podconform.cluster.base import Capability, Cluster, ClusterOptions
from podconform.cluster.embedded.provider import EmbeddedCluster
from podconform.cluster.existing import ExistingCluster, expect_prebuilt, survey
from podconform.cluster.kind.engine import find_engine
from podconform.cluster.kind.provider import KindProvider
from podconform.common.documents import read_documents
from podconform.common.errors import CannotTell, NotRun, NotRunCause, Unsupported
from podconform.common.objects import Json, dig
from podconform.common.versions import (
    DEFAULT_VERSION,
    GATES,
    Feature,
    Version,
    minor_of,
    select_versions,
    versions_for_node_image,
)
from podconform.deploy.environment import Environment
from podconform.plugin.needs import Need, Trait
from podconform.plugin.options import DEFAULT_TARGET, PYTEST_KUBECONFIG, RUN_OPTIONS, dest_of, local_target
from podconform.target.file import load_target, locate
from podconform.target.model import Image, Target, Variant
from podconform.target.overrides import Overrides

_PROVIDERS: dict[str, type[Cluster]] = {"embedded": EmbeddedCluster, "kind": KindProvider, "existing": ExistingCluster}
_AGAIN_OUT = "podconform-again"  # apart from the whole run's reports, which the gate still needs
_LACKS = {
    Capability.KUBELET: "has no kubelet",
    Capability.API_RESTART: "cannot restart the API server",
    Capability.BUILT_IMAGES: "cannot build or load images",
    Capability.DISPOSABLE: "may not change a cluster that is not ours",
}


@dataclass(frozen=True)
class Plan:
    provider: type[Cluster]
    capabilities: frozenset[Capability]
    versions: list[Version]
    target: Target
    out: Path
    cluster_options: ClusterOptions
    kube_scheduler: Image | None
    flags: list[str]  # those that a repeat of one check needs

    def environment(self, version: Version, progress: Callable[[str], None]) -> Environment:
        cluster = self.provider(version, replace(self.cluster_options, progress=progress))
        return Environment(cluster, self.target, self.kube_scheduler)

    def ensure_met(self, needs: Sequence[Need], version: Version) -> None:
        """Raises Unsupported or NotRun. Unsupported comes first, as no other provider would change it."""
        for need in needs:
            if isinstance(need, Feature) and need in GATES and version.minor < GATES[need].since:
                raise Unsupported(f"Kubernetes {version} has no {need.replace('-', ' ')}")
            if isinstance(need, Feature) and need not in self.target.features:
                raise Unsupported(f"the target does not claim {need}")
            if isinstance(need, Variant) and need not in self.target.variants:
                raise Unsupported(f"the target has no {need} variant")
            if need == Trait.CHART and (plain := self.target.plain):
                shipped = "a Kustomize folder" if plain.kustomize else "plain files"
                raise Unsupported(f"only a chart can meet this, and the target is {shipped}")
        for need in needs:
            if isinstance(need, Capability) and need not in self.capabilities:
                cause = NotRunCause.NEEDS_KUBELET if need == Capability.KUBELET else NotRunCause.PROVIDER
                raise NotRun(f"the {self.provider.provider} provider {_LACKS[need]}", cause)

    def command_to_repeat(self, version: Version, check_id: str) -> str:
        words = ["--k8s", str(version), "--provider", self.provider.provider, *self.flags]
        return shlex.join(["podconform", "run", *words, "--out", _AGAIN_OUT, "-k", check_id])


PLAN = pytest.StashKey[Plan]()


def make_plan(options: Namespace) -> Plan:
    kubeconfig = Path(options.cluster_kubeconfig) if options.cluster_kubeconfig else None
    loaded = named_target(options.target or local_target() or DEFAULT_TARGET, options)
    if options.context and not kubeconfig:
        raise CannotTell("--context needs --kubeconfig FILE; the ambient kubeconfig is never used")
    provider = _choose_provider(options.provider, kubeconfig)
    if kubeconfig:
        found = survey(kubeconfig, options.context)
        versions, capabilities = [_agreed(found.version, options.k8s)], found.capabilities
        expect_prebuilt(loaded.images)
    elif options.node_image and provider == "kind":
        versions, capabilities = versions_for_node_image(options.k8s, options.node_image), KindProvider.capabilities
    else:
        versions = select_versions(DEFAULT_VERSION if options.k8s is None else options.k8s, provider)
        capabilities = _PROVIDERS[provider].capabilities
    if options.node_image and (provider != "kind" or len(versions) > 1):
        raise CannotTell(
            "--node-image holds one Kubernetes version for kind: use it with --provider kind and one --k8s"
        )
    cert_manager = _cert_manager(Path(options.cert_manager_manifest), provider) if options.cert_manager_manifest else ()
    return Plan(
        provider=_PROVIDERS[provider],
        capabilities=capabilities,
        versions=versions,
        target=loaded,
        out=Path(options.out).absolute(),
        cluster_options=ClusterOptions(
            options.keep,
            options.node_image,
            options.base_image,
            kubeconfig,
            cert_manager=cert_manager,
            context=options.context,
        ),
        kube_scheduler=_prebuilt(options.kube_scheduler_image) if options.kube_scheduler_image else None,
        flags=_flags_to_repeat(options),
    )


def named_target(reference: str, options: Namespace) -> Target:
    """The target file, with what the command line lays over it."""
    checks = [Path(path).resolve() for path in options.checks or []]
    overrides = Overrides(options.values or (), options.set or (), options.set_string or (), checks)
    return load_target(locate(reference, Path()) if reference.startswith("package:") else Path(reference), overrides)


def _choose_provider(wanted: str, kubeconfig: Path | None) -> str:
    if kubeconfig and wanted in ("auto", "existing"):
        return "existing"
    if kubeconfig:
        raise CannotTell(f"--kubeconfig is for --provider existing; {wanted} makes a cluster of its own")
    if wanted == "existing":
        raise CannotTell("--provider existing needs --kubeconfig FILE; the ambient kubeconfig is never used")
    if wanted == "auto":
        return "embedded" if sys.platform == "linux" and not find_engine() else "kind"
    return wanted


def _agreed(version: Version, wanted: str | None) -> Version:
    if wanted is not None and minor_of(wanted) != version.minor:
        raise CannotTell(f"--k8s is {wanted!r}, but the cluster runs Kubernetes {version}; leave --k8s out")
    return version


def _prebuilt(reference: str) -> Image:
    repository, _, tag = reference.rpartition(":")
    if not repository or not tag or "/" in tag or "@" in repository:
        raise CannotTell(f"--kube-scheduler-image must be NAME:TAG, not {reference!r}")
    return Image(repository, tag)


def _cert_manager(manifest: Path, provider: str) -> tuple[Json, ...]:
    if provider != "kind":
        raise CannotTell("--cert-manager-manifest is for --provider kind")
    objects = tuple(document.value for document in read_documents(manifest))
    names = [dig(obj, "metadata", "name") if dig(obj, "apiVersion") and dig(obj, "kind") else None for obj in objects]
    if not all(names) or "certificates.cert-manager.io" not in names:
        raise CannotTell(f"{manifest} is not a cert-manager.yaml: it must hold only objects, with the definitions")
    return objects


def _flags_to_repeat(options: Namespace) -> list[str]:
    flags = []
    for flag, settings in RUN_OPTIONS.items():
        value = getattr(options, dest_of(flag))
        if flag in ("--set", "--set-string") and value:
            flags += [flag, "..."]  # any value may be a secret; pasted as it is, this is refused
        elif flag not in ("--k8s", "--provider", "--out", "--keep") and value != settings.get("default"):
            for each in value if isinstance(value, list) else [value]:
                flags += ["--kubeconfig" if flag == PYTEST_KUBECONFIG else flag, str(each)]
    return flags
