"""One cluster, made ready for one target. The checks of one Kubernetes version share it."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from podconform.cluster.base import Cluster
from podconform.cluster.confinement import RUN_LABEL
from podconform.common.catalogue import EXTENSIONS
from podconform.common.errors import CannotTell, Inconclusive, precondition
from podconform.common.objects import Json, title_of
from podconform.common.waiting import eventually
from podconform.deploy.bypass import Bypass
from podconform.deploy.cleanup import remove, remove_leftovers
from podconform.deploy.evidence import as_text, collect_evidence
from podconform.deploy.guest_helm import GuestHelm
from podconform.deploy.install_watch import watching
from podconform.deploy.installer import Installer, expect_programs
from podconform.deploy.programs import left_out
from podconform.deploy.release import Release
from podconform.deploy.sandbox import Sandbox, create_manifests
from podconform.deploy.subject import Subject
from podconform.deploy.testbed import Testbed
from podconform.deploy.tls.cert_manager import has_real
from podconform.deploy.tls.cert_manager_kinds import definitions
from podconform.deploy.tls.certificates import backends_of
from podconform.deploy.tls.stand_ins import StandIns
from podconform.kube.api import CONTROL_MANAGER, ApiError
from podconform.review.hooks import path_of
from podconform.target import placeholders
from podconform.target.model import Chart, Image, Prerequisite, Target
from podconform.tools.cache import tool
from podconform.tools.helm import Helm, HelmError


class Extension:
    """What one feature adds to an environment."""

    images: Mapping[str, Image] = {}  # made runnable when the cluster starts

    def start(self, environment: "Environment", home: Sandbox) -> Mapping[str, str]:
        """Deploy what the feature needs, before any release, and return its placeholders' values."""
        return {}

    def after_install(self) -> None:
        """A new release of the target is ready."""

    def across_api_restart(self, admission: Any) -> Iterator[None]:
        """Three steps with a `yield` between them: before the restart, while the webhook cannot watch, and after."""
        yield


class Environment(Testbed):
    # Set by `start`.
    helm: Helm
    installer: Installer

    def __init__(self, cluster: Cluster, target: Target, kube_scheduler: Image | None = None) -> None:
        super().__init__(cluster, target)
        self.extensions: dict[str, Extension] = {
            bundled.name: pkgutil.resolve_name(f"{bundled.plugin}:Setup")()
            for bundled in EXTENSIONS
            if bundled.feature in target.features
        }
        self._images = {**({placeholders.KUBE_SCHEDULER: kube_scheduler} if kube_scheduler else {}), **target.images}
        self._strays: list[Json] = []  # configurations that a release's pods registered, which outlive it
        self.fresh_registration: Json = {}  # that of the first release, once it is set up
        self._install_error: CannotTell | None = None
        self.stand_ins = StandIns(self)

    def start(self) -> None:
        own = {name: image for extension in self.extensions.values() for name, image in extension.images.items()}
        tool("helm", progress=self.cluster.options.progress)  # a missing tool shows before a cluster is made
        if self.cluster.provider == "embedded":
            expect_programs(self.target)
        if self.target.client_certificate:
            self.cluster.present_client_certificate()
        self.start_cluster(own | self._images)
        served = {**self.target.namespace_labels, RUN_LABEL: self.run_id}
        if self.is_disposable:
            self.helm = Helm(self.cluster.kubeconfig, cache=self.cluster.kubeconfig.with_name("kube-cache"))
        else:
            self.helm = GuestHelm(self.cluster, self.run_id, served)
        self.cluster.tools["helm"] = self.helm.version
        if self.is_disposable and self.api.list("Namespace", labels=RUN_LABEL):
            self.cluster.options.progress("removing the last run from the kept cluster")
            remove_leftovers(self.api, self.helm, self.target.manifests)

        for prerequisite in self.target.prerequisites:
            self._install_first(prerequisite)
        self.installer = self._installer_of(self.target)
        self._home = home = Sandbox(self.api, self.run_id)
        self.stand_ins.provide_for(self.target.manifests)
        create_manifests(self.manifests, home, namespaced=False)
        for extension in self.extensions.values():
            self.known.update(extension.start(self, home))

    def stop(self) -> None:
        try:
            self.stand_ins.stop()
            if isinstance(helm := getattr(self, "helm", None), GuestHelm):
                self._leave(helm)
        finally:
            self.cluster.stop()

    @contextmanager
    def calling(self, webhook: Json) -> Iterator[Callable[[bytes], bytes]]:
        """A function that posts a review straight to one of the webhook's pods. It raises CallFailed."""
        with backends_of(self.cluster, webhook)[0].posting(
            self.cluster, path_of(webhook), webhook["timeoutSeconds"]
        ) as post:
            yield post

    def subject(self, *, for_rotation: bool = False) -> Subject:
        return self.shared_release(for_rotation=for_rotation)

    def shared_release(self, *, for_rotation: bool = False) -> Release:
        """The target as its file describes it, installed again only if a check changed it."""
        if self._install_error:
            raise self._install_error
        reusable = [release.pristine or (for_rotation and release.only_rotated) for release in self.releases]
        if reusable != [True]:
            self.cluster.options.progress(f"installing {self.target.name}")
            try:
                self.install().pristine = True
            except (AssertionError, CannotTell, Inconclusive) as error:
                self._install_error = CannotTell(str(error), as_text(self.evidence()))
                raise self._install_error from None
        return self.releases[0]

    def install(self, values: Json | None = None, chart: Chart | None = None) -> Release:
        release = self.new_release()
        if values or chart:
            self.installer.prepare_for(self.installer.render(release.chart_with(values, chart)))
        with watching(self.cluster, self.target, release, self.installer.objects):
            release.install(values, chart)
        self._complete_manifests(all_kinds=values is None and chart is None)
        for extension in self.extensions.values():
            extension.after_install()
        return release

    def new_release(self) -> Release:
        """A release yet to be installed, in a clean namespace. All others go: the metrics cannot tell them apart."""
        self.uninstall_all()
        remove(self.api, self._strays, wait=False)
        self._strays.clear()
        self.releases.append(release := self.installer.new_release())
        release.when_ready = self._complete_manifests
        return release

    def another_release(self, name: str, namespace: str) -> Release:
        release = Release(self.api, self.helm, self.release_name(name), namespace, self.installer.chart, self.known)
        if any(each.left_out for each in self.releases):
            release.left_out = left_out(self.helm.template(release.name, namespace, release.chart_with()), self.target)
        self.releases.append(release)
        return release

    def keep_webhooks_from(self, pod: Json, namespace: str) -> None:
        """Waits until this pod, if `CONTROL_MANAGER` creates it, bypasses the target: it may mutate every pod."""
        send = partial(self.api.create, pod, namespace, dry_run=True, manager=CONTROL_MANAGER)
        for bypass in (Bypass(release) for release in self.releases if release.for_new_pods()):
            with precondition():
                eventually(f"the suite's {title_of(pod)}", partial(bypass.shown, send), retry_on=(ApiError,))

    def uninstall(self, release: Release) -> None:
        if self.is_disposable:
            with suppress(HelmError):  # it was never installed
                self._strays += release.self_registered()
        release.uninstall()
        self.releases.remove(release)

    @contextmanager
    def cert_manager(self) -> Iterator[None]:
        """For one check. Unless the cluster has one, this adds definitions to it, so it must be ours."""
        if self.stand_ins.cert_manager_runs or has_real(self):
            yield
            return
        try:
            with self.stand_ins.cert_manager():
                yield
        finally:
            self.uninstall_all()  # helm cannot remove a release whose kinds are gone
            remove(self.api, definitions(), wait=False)

    def uninstall_all(self) -> None:
        for release in self.releases[::-1]:
            self.uninstall(release)

    def _leave(self, helm: GuestHelm) -> None:
        if self.cluster.options.keep:
            self.cluster.options.progress(f"kept the namespaces labelled {RUN_LABEL}={self.run_id}, and their releases")
            return
        self.cluster.options.progress("removing what the run made")
        try:
            remove_leftovers(self.api, helm, self.target.manifests, self.run_id)
        finally:
            helm.remove_brought()

    def _installer_of(self, shipped: Target | Prerequisite) -> Installer:
        return Installer(self, self.helm, self.stand_ins, shipped)

    def _install_first(self, prerequisite: Prerequisite) -> None:
        self.cluster.options.progress(f"installing {prerequisite.name}")
        releases = []
        try:
            installer = self._installer_of(prerequisite)
            if not self.stand_ins.replace(installer.objects):
                releases.append(release := installer.new_release())
                with watching(self.cluster, self.target, release, None):
                    release.install()
        except (AssertionError, CannotTell, Inconclusive) as error:
            evidence = as_text(collect_evidence(self.cluster, releases, []))
            raise CannotTell(f"`prerequisites`: cannot install {prerequisite.name}: {error}", evidence) from None

    def _complete_manifests(self, *, all_kinds: bool = False) -> None:
        """A release may bring the definitions of their kinds, and the last one may have taken them along."""
        create_manifests(self.manifests, self._home, namespaced=False, again=True, all_kinds=all_kinds)
        for sandbox in self.sandboxes:
            create_manifests(self.manifests, sandbox, namespaced=True, again=True)
