"""`podconform probe`: tests one running webhook directly, with no cluster."""

import contextlib
import sys
from pathlib import Path

from podconform.cluster.webhook_client import WebhookClient
from podconform.core.pods.files import named_pods
from podconform.core.pods.ownership import parse_pointer
from podconform.probe.runner import Probe

_TIMEOUT = 10  # the API server's default for a webhook


def probe(url: str, ca: Path | None, allow: list[str], pods: list[Path], timeout_scale: float) -> int:
    for pointer in allow:
        parse_pointer(pointer)
    named = named_pods(pods)
    with contextlib.closing(WebhookClient(url, ca, min(_TIMEOUT * timeout_scale, 86_400))) as client:
        findings = Probe(url, client.post, allow).run(named)
    encoding = sys.stdout.encoding or "ascii"
    print("\n".join(findings.lines(url)).encode(encoding, "backslashreplace").decode(encoding))
    return findings.exit_code
