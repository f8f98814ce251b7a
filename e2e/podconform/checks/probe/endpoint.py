"""The webhook under a probe, as the command line describes it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from podconform.checks.probe.findings import ProbeCheck
from podconform.checks.probe.registration import Registration
from podconform.checks.probe.runner import Probe
from podconform.checks.probe.validator import Validator
from podconform.checks.probe.variants import ORDINARY_POD, placed
from podconform.common.errors import CannotTell
from podconform.common.objects import Json
from podconform.engine.trial import Fate
from podconform.pods.defaults import with_defaults, with_token
from podconform.pods.given import GivenPods
from podconform.review.client import Post, WebhookClient, ask
from podconform.review.hooks import review_version
from podconform.review.protocol import Admitted


@dataclass(frozen=True)
class Endpoint:
    url: str
    ca: Path | None
    timeout_scale: float
    owns: tuple[str, ...]
    pods: GivenPods
    registration: Registration
    denies: tuple[str, ...] = ()
    validator: Validator | None = None
    client_pair: tuple[Path, ...] = ()
    records: bool = False  # whether a report is to show what it does to the pods

    def client(self, *, limit_memory: bool = True) -> WebhookClient:
        seconds = self.registration.timeout_seconds
        timeout = min(seconds * self.timeout_scale, 86_400)
        return WebhookClient(
            self.url, self.ca, timeout, limit_memory=limit_memory, timeout_seconds=seconds, client_pair=self.client_pair
        )

    def connect(self) -> None:
        """Raises CannotTell if the webhook cannot be reached or trusted."""
        with contextlib.closing(self.client()) as client:
            client.connect()

    def trial_pods(self, post: Post) -> Iterator[Json]:
        """The user's pods, and then what the webhook makes of them and of an ordinary one. Raises CannotTell."""
        yield from self.pods.values()
        for pod in chain([self.registration.selected(ORDINARY_POD)], self.pods.values()):
            pod = with_token(with_defaults(placed(pod, self.registration.namespace)))
            namespace = pod["metadata"]["namespace"]
            hook = self.registration.hook_for(pod, namespace)
            if hook and isinstance(answer := ask(post, pod, namespace, review_version(hook.entry)), Admitted):
                yield answer.pod

    @cached_property
    def probed(self) -> Probe:
        """After the probe's own checks, which call the webhook directly. Raises CannotTell."""
        if not self.registration.pod_hooks:
            raise CannotTell(f"the rules in {self.registration.file} match workloads and no new pod; --k8s tests those")
        with contextlib.closing(self.client()) as client:
            probe = Probe(self.url, client.post, self.owns, self.registration, self.denies)
            probe.run(self.pods, self.validator)
            if self.records:
                with contextlib.suppress(CannotTell):  # what it found so far still stands
                    probe.findings.mutations = probe.record(self.pods)
        if names := ", ".join(self.registration.left_out):
            advice = f"Not tested, as they are served at another path: {names}. Probe those too."
            probe.findings.remarks[ProbeCheck.FIELDS].warn(advice)
        if self.registration.conditional_hooks and not self.registration.meets_conditions:
            probe.findings.notes.append("Its matchConditions may keep some of these pods away; --k8s evaluates them.")
        broken = probe.findings.rejected.reasons(Fate.UNANSWERED).values()
        if not self.registration.file and any("the answer's apiVersion" in line for line in broken):
            probe.findings.notes.append("It was sent reviews of v1. If it asks for v1beta1, give its --configuration.")
        return probe
