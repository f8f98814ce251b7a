"""The webhook under a probe, as the command line describes it."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from podconform.cluster.webhook_client import WebhookClient
from podconform.core.objects import Json
from podconform.probe.registration import Registration
from podconform.probe.runner import Probe


@dataclass(frozen=True)
class Subject:
    url: str
    ca: Path | None
    timeout: float
    owns: tuple[str, ...]
    pods: Mapping[str, Json]  # by the words that name them
    registration: Registration

    def client(self, *, limit_memory: bool = True) -> WebhookClient:
        return WebhookClient(self.url, self.ca, self.timeout, limit_memory=limit_memory)

    @cached_property
    def probed(self) -> Probe:
        """After the probe's own checks, which call the webhook directly. Raises CannotTell."""
        with contextlib.closing(self.client()) as client:
            probe = Probe(self.url, client.post, self.owns, self.registration)
            probe.run(self.pods)
        if names := ", ".join(self.registration.left_out):
            probe.findings.notes.append(f"Not tested, as they are served at another path: {names}.")
        if self.registration.conditional_hooks and not self.registration.meets_conditions:
            probe.findings.notes.append("Its matchConditions may keep some of these pods away; --k8s evaluates them.")
        return probe
