"""`podconform probe`: tests one running webhook directly, with no cluster."""

import contextlib
import sys
from pathlib import Path

from podconform.cluster.webhook_client import WebhookClient
from podconform.core.errors import CannotTell
from podconform.core.objects import Json
from podconform.core.ownership import parse_pointer
from podconform.core.pod_files import read_pods
from podconform.harness.probe import Probe

_TIMEOUT = 10  # the API server's default for a webhook
_MAX_PODS = 100


def probe(url: str, ca: Path | None, allow: list[str], pods: list[Path], timeout_scale: float) -> int:
    for pointer in allow:
        parse_pointer(pointer)
    named = _named_pods(pods)
    with contextlib.closing(WebhookClient(url, ca, min(_TIMEOUT * timeout_scale, 86_400))) as client:
        findings = Probe(url, client.post, allow).run(named)
    encoding = sys.stdout.encoding or "ascii"
    print("\n".join(findings.lines(url)).encode(encoding, "backslashreplace").decode(encoding))
    return findings.exit_code


def _named_pods(paths: list[Path]) -> dict[str, Json]:
    named = {}
    for path in paths:
        pods = read_pods(path)
        for number, pod in enumerate(pods, 1):
            named[f"pod {number} of {path}" if len(pods) > 1 else f"the pod in {path}"] = pod
    if len(named) > _MAX_PODS:
        raise CannotTell(
            f"--pod gave {len(named)} pods, more than the limit of {_MAX_PODS}; one of each sort is enough"
        )
    return named
