"""Makes the target's source, or a prerequisite's, ready for helm in one cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from podconform.cluster.confinement import RUN_LABEL, namespace_prefix
from podconform.cluster.embedded.programs import reference_to
from podconform.common.errors import CannotTell
from podconform.common.manifests import is_object
from podconform.common.objects import Json, is_terminating, labels_of, title_of
from podconform.common.timeouts import Timeout
from podconform.common.versions import POLICIES
from podconform.common.waiting import eventually, expect
from podconform.deploy.cleanup import remove
from podconform.deploy.discovery import is_new, objects_in, stored_resources
from podconform.deploy.guest_helm import GuestHelm, await_definition
from podconform.deploy.install_watch import NO_IMAGES_RUN
from podconform.deploy.programs import advice_on_unused, lacking, left_out
from podconform.deploy.release import Release
from podconform.deploy.sandbox import Sandbox, create_namespace
from podconform.deploy.sources import (
    DEFINITION,
    as_applied,
    home_of,
    images_in,
    namespaces_expected,
    namespaces_made,
    pack,
    render,
    set_images,
)
from podconform.deploy.testbed import Testbed
from podconform.deploy.tls.stand_ins import StandIns, is_stood_in_for
from podconform.kube.api import Api, ApiError
from podconform.kube.policies import policy_api
from podconform.review.policies import POLICY, POLICY_KINDS, in_version
from podconform.target import placeholders
from podconform.target.model import Chart, ImageReference, Prerequisite, Target
from podconform.tools.helm import Helm, HelmError

_PACKED = "Objects that come with no chart are applied and deleted by Helm, in place of kubectl."


def as_served(objects: Sequence[Json], testbed: Testbed) -> list[Json]:
    """With their policies in the API version that the cluster has."""
    if not any(obj["kind"] in POLICY_KINDS for obj in objects):
        return list(objects)
    if testbed.cluster.version.minor < POLICIES.since or not (version := policy_api(testbed.api)):
        raise CannotTell(f"this cluster does not serve {POLICY}, which needs --k8s 1.{POLICIES.since} or later")
    if (served := [in_version(obj, version) for obj in objects]) != objects:
        testbed.simulates(f"The policies were installed as {version}, which is what this cluster serves.")
    return served


def expect_programs(target: Target) -> None:
    """For a provider with no kubelet, before it starts. Raises CannotTell with all that the sources lack."""
    known = {
        k: v for n, image in target.images.items() for k, v in placeholders.of_image(n, reference_to(image)).items()
    }
    lines, used = list[str](), set[str]()
    sources: list[Target | Prerequisite] = [*target.prerequisites, target]
    for shipped in sources:
        source, is_prerequisite = shipped.source, shipped is not target
        if isinstance(source, Chart):
            source = replace(source, values=placeholders.fill(source.values, known))
        try:
            objects = [obj for obj in render(source, shipped.name, shipped.namespace or "default") if is_object(obj)]
            if not isinstance(source, Chart):
                _set_images(objects, target, known, is_ours=False)
            used |= images_in(objects)
            if not (is_prerequisite and is_stood_in_for(objects, target)):
                lines += lacking(objects, target, is_prerequisite=is_prerequisite)
        except (CannotTell, KeyError, TypeError, AttributeError):  # it needs a cluster, or the install names its fault
            return
    if lines:
        advice = filter(None, [advice_on_unused(target, used), NO_IMAGES_RUN])
        raise CannotTell("\n".join(["some programs have no local command:", *dict.fromkeys(lines), *advice]))


def _set_images(
    objects: list[Json], target: Target, known: Mapping[str, str], *, is_ours: bool
) -> list[ImageReference]:
    """Returns those that the run builds."""
    images = target.images
    references = {
        name: ImageReference(known[f"image.{name}.repository"], known[f"image.{name}.tag"]) for name in images
    }
    by_name = references | {f"${{image.{name}}}": references[name] for name in images}
    by_name |= {image.replaces or image.repository: references[name] for name, image in images.items()}
    built = [references[name] for name, image in images.items() if image.build and is_ours]
    set_images(objects, by_name, built)
    return built


class FixedNamespace:
    def __init__(self, api: Api, name: str, run_id: str, *, is_ours: bool) -> None:
        self._api, self._name, self._run_id, self._is_ours = api, name, run_id, is_ours
        self.baseline: set[str] | None = None  # the uids of what was there before the first release

    def claim(self, release: str) -> str:
        """Makes it, or takes out what earlier releases left in it. Returns its name."""
        found = eventually(f"the namespace {self._name} to go", self._find, timeout=Timeout.ROLLOUT)
        if found and not self._is_ours and labels_of(found).get(RUN_LABEL) != self._run_id:
            raise CannotTell(
                f"{release} installs into the namespace {self._name}, which is in the cluster already and is not"
                " ours to change; give it another namespace, or use --provider kind"
            )
        if not found:
            # Helm needs the namespace first. With these marks it adopts it, if the source has a Namespace too.
            owner = {"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": self._name}
            create_namespace(self._api, self._name, self._run_id, {"app.kubernetes.io/managed-by": "Helm"}, owner)
        if self.baseline is None:
            self.baseline = {obj["metadata"]["uid"] for obj in self._objects_in(None, self._name, "kube-system")}
        elif found:
            self._empty(self.baseline)
        return self._name

    def _find(self) -> Json | None:
        found = self._api.find("Namespace", self._name)
        expect(not (found and is_terminating(found)), "it is still being deleted")
        return found

    def _empty(self, baseline: set[str]) -> None:
        def emptied() -> None:
            left = [obj for obj in self._objects_in(self._name) if is_new(obj, baseline)]
            remove(self._api, left, wait=False)
            expect(not left, f"still there: {', '.join(map(title_of, left))}")

        eventually(f"the last release's objects in {self._name} to go", emptied, timeout=Timeout.ROLLOUT)

    def _objects_in(self, *namespaces: str | None) -> list[Json]:
        resources = list(stored_resources(self._api))
        return [obj for namespace in set(namespaces) for obj in objects_in(self._api, resources, namespace)]


class Installer:
    def __init__(self, testbed: Testbed, helm: Helm, stand_ins: StandIns, shipped: Target | Prerequisite) -> None:
        self._testbed, self._helm, self._stand_ins = testbed, helm, stand_ins
        self._api, self._known, self._is_ours = testbed.api, testbed.known, testbed.is_disposable
        self._name, self._source, self._namespace = (
            testbed.release_name(shipped.name),
            shipped.source,
            shipped.namespace,
        )
        self._offered = f"{namespace_prefix(testbed.run_id)}{shipped.name}"  # to see whether the source takes it
        self._left_out: list[Json] = []

    @cached_property
    def objects(self) -> list[Json]:
        """All that a first install makes, with CRDs and hooks."""
        testbed, source = self._testbed, self._source
        if isinstance(source, Chart):
            return self.render(replace(source, values=placeholders.fill(source.values, self._known)))
        objects = as_served(as_applied(render(source)), testbed)
        built = _set_images(objects, testbed.target, self._known, is_ours=self._is_ours)
        used = images_in(objects)
        # Or a kubelet would pull the released image, and the verdict would be about that.
        if built and source == testbed.target.source and not used & set(map(str, built)):
            raise CannotTell(
                f"no `build` of `images` stands for an image of the source, which has {', '.join(sorted(used))};"
                " name the one to replace under the entry's `replaces`"
            )
        return objects

    @cached_property
    def chart(self) -> Chart:
        """Objects with no chart are packed into one, so that they are confined, tracked and removed like any other."""
        if isinstance(self._source, Chart):
            return self._source
        for definition in (obj for obj in self.objects if obj["kind"] == DEFINITION):
            self._define(definition)  # apart, as a release's record holds at most 1 MiB
        self._testbed.simulates(_PACKED)
        self._folder = TemporaryDirectory(prefix="podconform-")
        return pack([obj for obj in self.objects if obj["kind"] != DEFINITION], Path(self._folder.name))

    def render(self, chart: Chart) -> list[Json]:
        flags = "--include-crds", "--skip-tests", f"--kube-version={self._testbed.kubernetes}"
        try:
            objects = self._helm.template(self._name, self._namespace or self._offered, chart, *flags)
        except HelmError:  # it may need to look into the cluster. If it is broken, the install says how
            return []
        return list(filter(is_object, objects))

    def prepare_for(self, objects: Sequence[Json]) -> None:
        """Starts the stand-ins that they need, and leaves out what has no program and is not needed."""
        testbed = self._testbed
        self._stand_ins.provide_for(objects)
        if testbed.cluster.provider == "embedded":
            idle = left_out(objects, testbed.target, is_prerequisite=self._source != testbed.target.source)
            testbed.cluster.leave_out(images_in(idle))
            self._left_out += [obj for obj in idle if obj not in self._left_out]
            if idle:
                titles = ", ".join(map(title_of, idle))
                testbed.simulates(f"Left out, as they have no `programs`: {titles}. Their pods only seem to run.")

    def new_release(self) -> Release:
        """Yet to be installed, in a namespace that holds nothing of an earlier one."""
        testbed, fixed = self._testbed, self._fixed
        self.prepare_for(self.objects)
        try:
            namespace = fixed.claim(self._name) if fixed else Sandbox(self._api, testbed.run_id).namespace
            for other in namespaces_expected(self.objects) - {self._offered} if self._is_ours else ():
                if not self._api.find("Namespace", other):
                    create_namespace(self._api, other, testbed.run_id)
        except ApiError as error:
            raise CannotTell(f"cannot make a namespace for {self._name}: {error}") from None
        release = Release(self._api, self._helm, self._name, namespace, self.chart, self._known)
        release.left_out = self._left_out
        release.baseline = fixed.baseline if fixed else None
        return release

    @cached_property
    def _fixed(self) -> FixedNamespace | None:
        name = self._namespace or home_of(self.objects) or self._offered
        if name == self._offered and name not in namespaces_made(self.objects):
            return None
        return FixedNamespace(self._api, name, self._testbed.run_id, is_ours=self._is_ours)

    def _define(self, definition: Json) -> None:
        try:
            if isinstance(self._helm, GuestHelm):
                self._helm.bring(definition)
            else:
                await_definition(self._api, self._api.apply(definition))
        except ApiError as error:
            raise CannotTell(f"cannot create the {title_of(definition)}: {error}") from None
