"""A started cluster, with namespaces and example pods that suit one target. Nothing is installed yet."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from podconform.cluster.base import Capability, Cluster
from podconform.cluster.confinement import confined
from podconform.common.errors import CannotTell
from podconform.common.mutations import Mutations
from podconform.common.objects import Json
from podconform.common.selectors import NAME_LABEL
from podconform.deploy.evidence import collect_evidence
from podconform.deploy.examples import FIXTURES, Examples
from podconform.deploy.ledger import Ledger
from podconform.deploy.release import Release
from podconform.deploy.sandbox import Sandbox, create_manifests
from podconform.kube.api import Api
from podconform.target import placeholders
from podconform.target.model import Build, Image, ImageReference, Target, Triggers

_WORKLOAD = Image("podconform.local/workload", build=Build(FIXTURES / "workload", FIXTURES / "workload/Dockerfile"))


class Testbed:
    __test__ = False  # pytest would collect it by its name

    # Set by `start_cluster`.
    api: Api
    examples: Examples

    def __init__(self, cluster: Cluster, target: Target) -> None:
        self.cluster, self.target = cluster, target
        self.run_id = secrets.token_hex(4)
        self.kubernetes = f"v{cluster.version}"
        self.known: dict[str, str] = {}  # the placeholders' values
        self.sandboxes: list[Sandbox] = []  # those of the check that is running
        self.releases: list[Release] = []
        self.warnings = list(target.warnings)  # about the target, and not from one check
        self.has_only_policies = False  # known once the subject is set up
        self.ledger = Ledger(target.denies)
        self.mutations: Mutations | None = None  # from set-up until they are sent to the report

    def start_cluster(self, images: Mapping[str, Image]) -> None:
        self._learn(self.cluster.start({"podconform-workload": _WORKLOAD, **images}))
        self.api = self.cluster.api
        self.kubernetes = self.api.server_version()
        self.examples = Examples(self.known, self.cluster.runnable)

    @property
    def is_disposable(self) -> bool:
        return Capability.DISPOSABLE in self.cluster.capabilities

    @property
    def homes(self) -> set[str]:
        """The namespaces whose pods are not the checks' to delete."""
        fixed = [self.target.namespace, *(prerequisite.namespace for prerequisite in self.target.prerequisites)]
        return {"kube-system", *fixed, *(release.namespace for release in self.releases)}

    @property
    def manifests(self) -> list[Json]:
        return [obj if self.is_disposable else confined(obj, self.run_id) for obj in self.target.manifests]

    def add_images(self, images: Mapping[str, Image]) -> None:
        """Make more of the suite's own images runnable, and known to `examples` as `${image.NAME}`."""
        if missing := {name: image for name, image in images.items() if f"image.{name}" not in self.known}:
            self._learn(self.cluster.add_images(missing))

    def serve(self, answer: Callable[[bytes], bytes]) -> Json | None:
        """The `clientConfig` of a webhook in this process, or None where webhooks must run in pods."""
        return None

    def simulates(self, sentence: str) -> None:
        if sentence not in self.cluster.simulated:
            self.cluster.simulated.append(sentence)

    def release_name(self, name: str) -> str:
        """Cluster-wide objects are named after the release, and in a shared cluster the user may have one too."""
        return name if self.is_disposable else f"{name[:44]}-{self.run_id}"

    def new_sandbox(self, labels: Mapping[str, str] | None = None, name_length: int = 0) -> Sandbox:
        """A namespace that the webhook serves, with what the target's pods need. It is cleared after the check."""
        labels = {**self.target.namespace_labels, **(labels or {})}
        if (named := labels.get(NAME_LABEL)) and not self.is_disposable:
            raise CannotTell(f"the namespace {named} is not ours to use in a shared cluster; use --provider kind")
        if named in self.homes:
            raise CannotTell(f"the checks empty the namespace {named}, and a release is installed there; name another")
        sandbox = Sandbox(self.api, self.run_id, labels, name_length)
        self.sandboxes.append(sandbox)
        create_manifests(self.manifests, sandbox, namespaced=True, again=bool(named))
        return sandbox

    @contextmanager
    def using(self, triggers: Triggers) -> Iterator[None]:
        """Within the block, these are the target's only pods, and new sandboxes get their labels."""
        whole, self.target = self.target, self.target.with_triggers(triggers)
        try:
            yield
        finally:
            self.target = whole

    def clear_sandboxes(self) -> None:
        while self.sandboxes:
            self.sandboxes.pop().clear()

    def evidence(self) -> dict[str, str]:
        if not hasattr(self, "examples"):  # the cluster never started
            return {}
        return collect_evidence(self.cluster, self.releases, [sandbox.namespace for sandbox in self.sandboxes])

    def _learn(self, references: Mapping[str, ImageReference]) -> None:
        for name, reference in references.items():
            self.known.update(placeholders.of_image(name, reference))
