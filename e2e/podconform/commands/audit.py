"""`podconform audit`: finds which webhooks of a live cluster damage pods. Every request is a read or a dry run."""

import re
from pathlib import Path

from rich.console import Console

from podconform.audit.runner import Audit
from podconform.cluster.api import Api, ApiError
from podconform.cluster.waiting import set_timeout_scale
from podconform.core.errors import CannotTell
from podconform.core.pods.files import named_pods
from podconform.core.redaction import redact
from podconform.reporting.terminal import print_text


def audit(
    kubeconfig: Path, namespace: str | None, pods: list[Path], timeout_scale: float, context: str | None = None
) -> int:
    if namespace is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise CannotTell(f"--namespace {namespace!r} is not the name of a namespace")
    set_timeout_scale(timeout_scale)
    named = named_pods(pods)
    api = Api(kubeconfig, context)
    try:
        api.request("GET", "/version", timeout=10)
        summary = Audit(api, namespace, api.namespace).run(named)
    except ApiError as error:
        raise CannotTell(f"cannot audit the cluster of {kubeconfig}: {error}") from None
    print_text(Console(), redact("\n".join(summary.lines()).strip()))
    return summary.exit_code
