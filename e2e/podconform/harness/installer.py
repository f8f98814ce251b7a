"""Makes the target's source, or a prerequisite's, ready for helm in one cluster."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from podconform.cluster.api import ApiError
from podconform.cluster.base import Capability
from podconform.cluster.guest_helm import GuestHelm, await_definition
from podconform.cluster.helm import HelmError
from podconform.cluster.sources import pack, render
from podconform.core import sources
from podconform.core.confinement import namespace_prefix
from podconform.core.errors import CannotTell
from podconform.core.images import ImageReference
from podconform.core.manifests import is_object
from podconform.core.objects import Json, title_of
from podconform.core.target import placeholders
from podconform.core.target.model import Chart, Source
from podconform.harness.fixed_namespace import FixedNamespace
from podconform.harness.release import Release
from podconform.harness.sandbox import Sandbox, create_namespace

if TYPE_CHECKING:
    from podconform.harness.environment import Environment

_PACKED = "Objects that come with no chart are applied and deleted by Helm, in place of kubectl."


class Installer:
    def __init__(
        self, environment: "Environment", name: str, source: Source, namespace: str, known: Mapping[str, str]
    ) -> None:
        self._environment, self._api, self._known = environment, environment.api, known
        self._name, self._source, self._namespace = environment.release_name(name), source, namespace
        self._is_ours = Capability.DISPOSABLE in environment.cluster.capabilities
        self._offered = f"{namespace_prefix(environment.run_id)}{name}"  # to see whether the source takes it

    @cached_property
    def objects(self) -> list[Json]:
        """All that a first install makes, with CRDs and hooks."""
        environment, source = self._environment, self._source
        if isinstance(source, Chart):
            return self.render(replace(source, values=placeholders.fill(source.values, self._known)))
        objects, images = sources.as_applied(render(source)), environment.target.images
        references = {
            name: ImageReference(self._known[f"image.{name}.repository"], self._known[f"image.{name}.tag"])
            for name in images
        }
        by_name = references | {f"${{image.{name}}}": references[name] for name in images}
        by_name |= {image.replaces or image.repository: references[name] for name, image in images.items()}
        built = [references[name] for name, image in images.items() if image.build and self._is_ours]
        sources.set_images(objects, by_name, built)
        used = sources.images_in(objects)
        # Or a kubelet would pull the released image, and the verdict would be about that.
        if built and source == environment.target.source and not used & set(map(str, built)):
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
        for definition in (obj for obj in self.objects if obj["kind"] == sources.DEFINITION):
            self._define(definition)  # apart, as a release's record holds at most 1 MiB
        self._environment.simulates(_PACKED)
        self._folder = TemporaryDirectory(prefix="podconform-")
        return pack([obj for obj in self.objects if obj["kind"] != sources.DEFINITION], Path(self._folder.name))

    def render(self, chart: Chart) -> list[Json]:
        flags = "--include-crds", "--skip-tests", f"--kube-version={self._environment.kubernetes}"
        try:
            objects = self._environment.helm.template(self._name, self._namespace or self._offered, chart, *flags)
        except HelmError:  # it may need to look into the cluster. If it is broken, the install says how
            return []
        return list(filter(is_object, objects))

    def new_release(self) -> Release:
        """Yet to be installed, in a namespace that holds nothing of an earlier one."""
        environment, fixed = self._environment, self._fixed
        environment.stand_ins.provide_for(self.objects)
        try:
            namespace = fixed.claim(self._name) if fixed else Sandbox(self._api, environment.run_id).namespace
            for other in sources.namespaces_expected(self.objects) - {self._offered} if self._is_ours else ():
                if not self._api.find("Namespace", other):
                    create_namespace(self._api, other, environment.run_id)
        except ApiError as error:
            raise CannotTell(f"cannot make a namespace for {self._name}: {error}") from None
        release = Release(self._api, environment.helm, self._name, namespace, self.chart, self._known)
        release.baseline = fixed.baseline if fixed else None
        return release

    @cached_property
    def _fixed(self) -> FixedNamespace | None:
        name = self._namespace or sources.home_of(self.objects) or self._offered
        if name == self._offered and name not in sources.namespaces_made(self.objects):
            return None
        return FixedNamespace(self._api, name, self._environment.run_id, is_ours=self._is_ours)

    def _define(self, definition: Json) -> None:
        try:
            if isinstance(helm := self._environment.helm, GuestHelm):
                helm.bring(definition)
            else:
                await_definition(self._api, self._api.apply(definition))
        except ApiError as error:
            raise CannotTell(f"cannot create the {title_of(definition)}: {error}") from None
