"""What a source needs for its certificates and the cluster lacks, started when its objects first show the need."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from podconform.cluster.base import Capability
from podconform.cluster.embedded.programs import is_certgen, repository_of
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig, title_of
from podconform.deploy.sources import images_in
from podconform.deploy.testbed import Testbed
from podconform.deploy.tls import cert_manager
from podconform.deploy.tls.cert_manager_kinds import GROUP
from podconform.deploy.tls.cert_manager_stand_in import FROM_SECRET, never_issued
from podconform.target.model import Image, Target

CERTGEN_SIMULATED = "kube-webhook-certgen: a stand-in runs in the hook Jobs' pods, with their service account."
_CERTGEN = ("python", "-m", "podconform.cluster.embedded.certgen")


class StandIns:
    def __init__(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._running = ExitStack()
        self.cert_manager_runs = False  # the stand-in

    def provide_for(self, objects: Sequence[Json]) -> None:
        """Call it before the objects are installed, with a chart's hooks among them."""
        if any(map(needs_cert_manager, objects)) and not _is_cert_manager(objects):
            self._provide_cert_manager(objects)
            self._expect_issuers(objects)
        if not self._has(Capability.KUBELET):
            for image in filter(is_certgen, images_in(objects)):
                self._provide_certgen(repository_of(image))

    def replace(self, prerequisite: Sequence[Json]) -> bool:
        """Whether it is cert-manager itself and cannot run here. Then the stand-in starts, and it is to be left out."""
        runs_no_images = self._has(Capability.DISPOSABLE) and not self._has(Capability.KUBELET)
        if runs_no_images and is_stood_in_for(prerequisite, self._testbed.target):
            self._provide_cert_manager(())
            return True
        return False

    @contextmanager
    def cert_manager(self) -> Iterator[None]:
        with cert_manager.running_stand_in(self._testbed):
            self.cert_manager_runs = True
            try:
                yield
            finally:
                self.cert_manager_runs = False

    def stop(self) -> None:
        self._running.close()

    def _provide_cert_manager(self, objects: Sequence[Json]) -> None:
        testbed = self._testbed
        if self.cert_manager_runs:
            return
        if not self._has(Capability.DISPOSABLE):
            if not cert_manager.has_cert_manager(testbed):
                wanted = title_of(next(filter(needs_cert_manager, objects)))
                raise CannotTell(f"{wanted} needs cert-manager; install it in the cluster, or under `prerequisites`")
        elif cert_manager.has_real(testbed):
            cert_manager.wait_until_serving(testbed)  # its own webhook answers a while after its pods are ready
        else:
            self._running.enter_context(self.cert_manager())

    def _expect_issuers(self, objects: Sequence[Json]) -> None:
        manifests = self._testbed.target.manifests  # the source may bring their issuers, and they the source's
        known = [
            *(obj for obj in objects if obj not in manifests),
            *(m for m in manifests if m["kind"] == "ClusterIssuer"),
        ]
        if self.cert_manager_runs and (reason := next(never_issued(self._testbed.api, known), None)):
            raise CannotTell(
                f"{reason}. The cert-manager stand-in knows SelfSigned and CA issuers: name a file that has one under"
                " `prerequisites`, or choose one in `values`"
            )

    def _provide_certgen(self, repository: str) -> None:
        testbed = self._testbed
        if not any(image.programs and image.repository == repository for image in testbed.target.images.values()):
            programs = dict.fromkeys(("entrypoint", "kube-webhook-certgen"), _CERTGEN)
            testbed.add_images({repository: Image(repository, programs=programs)})
            testbed.simulates(CERTGEN_SIMULATED)

    def _has(self, capability: Capability) -> bool:
        return capability in self._testbed.cluster.capabilities


def is_stood_in_for(prerequisite: Sequence[Json], target: Target) -> bool:
    """With no kubelet: whether it is cert-manager, and the target names none of its programs."""
    with_programs = {image.repository for image in target.images.values() if image.programs}
    return _is_cert_manager(prerequisite) and with_programs.isdisjoint(map(repository_of, images_in(prerequisite)))


def _is_cert_manager(objects: Sequence[Json]) -> bool:
    return f"CustomResourceDefinition certificates.{GROUP}" in map(title_of, objects)


def needs_cert_manager(obj: Json) -> bool:
    return obj["apiVersion"].startswith(f"{GROUP}/") or bool(dig(obj, "metadata", "annotations", FROM_SECRET))
