"""`podconform probe`: tests one running webhook directly, with no cluster."""

import contextlib
from pathlib import Path

from podconform.cluster.webhook_client import WebhookClient
from podconform.commands.checklist import conclude
from podconform.core.pods.files import named_pods
from podconform.core.pods.ownership import parse_pointer
from podconform.probe.runner import Probe
from podconform.reporting.checklist import report_of

_TIMEOUT = 10  # the API server's default for a webhook


def probe(
    url: str, ca: Path | None, allow: list[str], pods: list[Path], timeout_scale: float, out: Path | None = None
) -> int:
    for pointer in allow:
        parse_pointer(pointer)
    named = named_pods(pods)
    with contextlib.closing(WebhookClient(url, ca, min(_TIMEOUT * timeout_scale, 86_400))) as client:
        findings = Probe(url, client.post, allow).run(named)
    return conclude(report_of("probe", findings.results(url), url), out)
