"""One cluster, made ready for one target. The checks of one Kubernetes version share it."""

import pkgutil
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from podconform.cluster.api import CONTROL_MANAGER, Api, ApiError
from podconform.cluster.base import Capability, Cluster
from podconform.cluster.guest_helm import GuestHelm
from podconform.cluster.helm import Helm, HelmError
from podconform.cluster.tools import tool
from podconform.cluster.waiting import eventually, expect
from podconform.cluster.webhook_calls import count_calls
from podconform.core.confinement import confined
from podconform.core.errors import CannotTell, Inconclusive, precondition
from podconform.core.extensions import EXTENSIONS
from podconform.core.images import Build, Image, ImageReference
from podconform.core.objects import Json, dig, title_of
from podconform.core.target import placeholders
from podconform.core.target.model import Chart, Prerequisite, Target
from podconform.harness.evidence import as_text, collect_evidence, register_credentials_in
from podconform.harness.examples import FIXTURES, Examples
from podconform.harness.installer import Installer
from podconform.harness.leftovers import remove_leftovers
from podconform.harness.manifests import create_manifests
from podconform.harness.release import Release
from podconform.harness.sandbox import RUN_LABEL, Sandbox
from podconform.harness.setup.install_watch import watching
from podconform.harness.tls.backend_client import BackendClient
from podconform.harness.tls.certificates import backends_of
from podconform.harness.tls.stand_ins import StandIns

if TYPE_CHECKING:
    from podconform.harness.admission import Admission

_WORKLOAD = Image("podconform.local/workload", build=Build(FIXTURES / "workload", FIXTURES / "workload/Dockerfile"))


class Extension:
    """What one feature adds to an environment."""

    images: Mapping[str, Image] = {}  # made runnable when the cluster starts

    def start(self, environment: "Environment", home: Sandbox) -> Mapping[str, str]:
        """Deploy what the feature needs, before any release, and return its placeholders' values."""
        return {}

    def after_install(self) -> None:
        """A new release of the target is ready."""

    def across_api_restart(self, admission: "Admission") -> Iterator[None]:
        """Three steps with a `yield` between them: before the restart, while the webhook cannot watch, and after."""
        yield


class Environment:
    # Set by `start`.
    api: Api
    helm: Helm
    examples: Examples
    installer: Installer

    def __init__(self, cluster: Cluster, target: Target, kube_scheduler: Image | None = None) -> None:
        self.cluster, self.target = cluster, target
        self.run_id = secrets.token_hex(4)
        self.kubernetes = f"v{cluster.version}"
        self.sandboxes: list[Sandbox] = []  # those of the check that is running
        self.extensions: dict[str, Extension] = {
            bundled.name: pkgutil.resolve_name(f"{bundled.plugin}:Setup")()
            for bundled in EXTENSIONS
            if bundled.feature in target.features
        }
        self._images = {**({placeholders.KUBE_SCHEDULER: kube_scheduler} if kube_scheduler else {}), **target.images}
        self._known: dict[str, str] = {}
        self._releases: list[Release] = []
        self._strays: list[Json] = []  # configurations that a release's pods registered, which outlive it
        self._install_error: CannotTell | None = None
        self._started = self._was_installed = False
        self.warnings: list[str] = []  # about the target, and not from one check
        self.stand_ins = StandIns(self)
        for pod in (*target.mutated_pods, *target.untouched_pods, *target.unseen_pods):
            register_credentials_in(pod)

    def start(self) -> None:
        own = {"podconform-workload": _WORKLOAD}
        for extension in self.extensions.values():
            own |= extension.images
        tool("helm", progress=self.cluster.options.progress)  # a missing tool shows before a cluster is made
        self._learn(self.cluster.start(own | self._images))
        self.api = self.cluster.api
        self.kubernetes = self.api.server_version()
        served = {**self.target.namespace_labels, RUN_LABEL: self.run_id}
        if self._is_disposable:
            self.helm = Helm(self.cluster.kubeconfig, cache=self.cluster.kubeconfig.with_name("kube-cache"))
        else:
            self.helm = GuestHelm(self.cluster, self.run_id, served)
        self.cluster.tools["helm"] = self.helm.version
        self.examples = Examples(self._known, self.cluster.runnable)
        self._started = True
        if self._is_disposable and self.api.list("Namespace", labels=RUN_LABEL):
            self.cluster.options.progress("removing the last run from the kept cluster")
            remove_leftovers(self.api, self.helm, self.target.manifests)

        for prerequisite in self.target.prerequisites:
            self._install_first(prerequisite)
        self.installer = Installer(self, self.target.name, self.target.source, self.target.namespace, self._known)
        self._home = home = Sandbox(self.api, self.run_id)
        self.stand_ins.provide_for(self.target.manifests)
        create_manifests(self._manifests, home, namespaced=False)
        for extension in self.extensions.values():
            self._known.update(extension.start(self, home))

    def stop(self) -> None:
        try:
            self.stand_ins.stop()
            if self._started and isinstance(self.helm, GuestHelm):
                self._leave(self.helm)
        finally:
            self.cluster.stop()

    @property
    def known(self) -> dict[str, str]:
        """The placeholders' values."""
        return self._known

    def add_images(self, images: Mapping[str, Image]) -> None:
        """Make more of the suite's own images runnable, and known to `examples` as `${image.NAME}`."""
        if missing := {name: image for name, image in images.items() if f"image.{name}" not in self._known}:
            self._learn(self.cluster.add_images(missing))

    def serve(self, answer: Callable[[bytes], bytes]) -> Json | None:
        """The `clientConfig` of a webhook in this process, or None where webhooks must run in pods."""
        return None

    @contextmanager
    def calling(self, webhook: Json) -> Iterator[Callable[[bytes], bytes]]:
        """A function that posts a review straight to one of the webhook's pods. It raises CallFailed."""
        path = dig(webhook, "clientConfig", "service", "path", default="/")
        with closing(BackendClient(self.cluster, backends_of(self.cluster, webhook)[0], path)) as client:
            yield client.post

    def simulates(self, sentence: str) -> None:
        if sentence not in self.cluster.simulated:
            self.cluster.simulated.append(sentence)

    def new_sandbox(self, labels: Mapping[str, str] | None = None, name_length: int = 0) -> Sandbox:
        """A namespace that the webhook serves, with what the target's pods need. It is cleared after the check."""
        sandbox = Sandbox(self.api, self.run_id, {**self.target.namespace_labels, **(labels or {})}, name_length)
        self.sandboxes.append(sandbox)
        create_manifests(self._manifests, sandbox, namespaced=True)
        return sandbox

    def clear_sandboxes(self) -> None:
        while self.sandboxes:
            self.sandboxes.pop().clear()

    def shared_release(self, *, for_rotation: bool = False) -> Release:
        """The target as its file describes it, installed again only if a check changed it."""
        if self._install_error:
            raise self._install_error
        reusable = [release.pristine or (for_rotation and release.only_rotated) for release in self._releases]
        if reusable != [True]:
            self.cluster.options.progress(f"installing {self.target.name}")
            try:
                self.install().pristine = True
            except (AssertionError, CannotTell, Inconclusive) as error:
                self._install_error = CannotTell(str(error), as_text(self.evidence()))
                raise self._install_error from None
        return self._releases[0]

    def install(self, values: Json | None = None, chart: Chart | None = None) -> Release:
        release = self.new_release()
        if values or chart:
            self.stand_ins.provide_for(self.installer.render(release.chart_with(values, chart)))
        with watching(self.cluster, self.target, release, self.installer.objects, is_first=not self._was_installed):
            release.install(values, chart)
        self._was_installed = True
        self._complete_manifests(all_kinds=values is None and chart is None)
        for extension in self.extensions.values():
            extension.after_install()
        return release

    def new_release(self) -> Release:
        """A release yet to be installed, in a clean namespace. All others go: the metrics cannot tell them apart."""
        self.uninstall_all()
        while self._strays:
            self.api.delete(self._strays.pop())
        self._releases.append(release := self.installer.new_release())
        release.when_ready = self._complete_manifests
        return release

    def another_release(self, name: str, namespace: str) -> Release:
        release = Release(self.api, self.helm, self.release_name(name), namespace, self.installer.chart, self._known)
        self._releases.append(release)
        return release

    def release_name(self, name: str) -> str:
        """Cluster-wide objects are named after the release, and in a shared cluster the user may have one too."""
        return name if self._is_disposable else f"{name[:44]}-{self.run_id}"

    def keep_webhooks_from(self, pod: Json, namespace: str) -> None:
        """Waits until this pod, if `CONTROL_MANAGER` creates it, bypasses the target: it may mutate every pod."""

        def bypassed() -> None:
            names = [
                name for release in self._releases if release.webhooks() for name in release.add_bypass_condition()
            ]
            before = count_calls(self.api, names)
            self.api.create(pod, namespace, dry_run=True, manager=CONTROL_MANAGER)
            expect(not (count_calls(self.api, names) - before).made, "the target's webhook was called for it")

        with precondition():
            eventually(f"the suite's {title_of(pod)} to bypass the webhook", bypassed, retry_on=(ApiError,))

    def uninstall(self, release: Release) -> None:
        if self._is_disposable:
            with suppress(HelmError):  # it was never installed
                self._strays += release.self_registered()
        release.uninstall()
        self._releases.remove(release)

    def uninstall_all(self) -> None:
        for release in self._releases[::-1]:
            self.uninstall(release)

    def evidence(self) -> dict[str, str]:
        namespaces = [sandbox.namespace for sandbox in self.sandboxes]
        return collect_evidence(self.cluster, self._releases, namespaces) if self._started else {}

    @property
    def _is_disposable(self) -> bool:
        return Capability.DISPOSABLE in self.cluster.capabilities

    def _leave(self, helm: GuestHelm) -> None:
        if self.cluster.options.keep:
            self.cluster.options.progress(f"kept the namespaces labelled {RUN_LABEL}={self.run_id}, and their releases")
            return
        self.cluster.options.progress("removing what the run made")
        try:
            remove_leftovers(self.api, helm, self.target.manifests, self.run_id)
        finally:
            helm.remove_brought()

    def _learn(self, references: Mapping[str, ImageReference]) -> None:
        for name, reference in references.items():
            self._known.update(placeholders.of_image(name, reference))

    def _install_first(self, prerequisite: Prerequisite) -> None:
        self.cluster.options.progress(f"installing {prerequisite.name}")
        releases = []
        try:
            installer = Installer(self, prerequisite.name, prerequisite.source, prerequisite.namespace, self._known)
            if not self.stand_ins.replace(installer.objects):
                releases.append(release := installer.new_release())
                with watching(self.cluster, self.target, release, None, is_first=True):
                    release.install()
        except (AssertionError, CannotTell, Inconclusive) as error:
            evidence = as_text(collect_evidence(self.cluster, releases, []))
            raise CannotTell(f"`prerequisites`: cannot install {prerequisite.name}: {error}", evidence) from None

    @property
    def _manifests(self) -> list[Json]:
        return [obj if self._is_disposable else confined(obj, self.run_id) for obj in self.target.manifests]

    def _complete_manifests(self, *, all_kinds: bool = False) -> None:
        """A release may bring the definitions of their kinds, and the last one may have taken them along."""
        create_manifests(self._manifests, self._home, namespaced=False, again=True, all_kinds=all_kinds)
        for sandbox in self.sandboxes:
            create_manifests(self._manifests, sandbox, namespaced=True, again=True)
