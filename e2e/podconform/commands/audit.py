"""`podconform audit`: finds which webhooks of a live cluster damage pods. Every request is a read or a dry run."""

import re
from pathlib import Path

from podconform.audit.runner import Audit
from podconform.cluster.api import Api, ApiError
from podconform.cluster.waiting import set_timeout_scale
from podconform.commands.checklist import conclude
from podconform.core.errors import CannotTell
from podconform.core.pods.files import named_pods
from podconform.reporting.checklist import report_of


def audit(
    kubeconfig: Path,
    namespace: str | None,
    pods: list[Path],
    timeout_scale: float,
    context: str | None = None,
    out: Path | None = None,
) -> int:
    if namespace is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise CannotTell(f"--namespace {namespace!r} is not the name of a namespace")
    set_timeout_scale(timeout_scale)
    named = named_pods(pods)
    api = Api(kubeconfig, context)
    try:
        kubernetes = str(api.request("GET", "/version", timeout=10).json().get("gitVersion", ""))
        summary = Audit(api, namespace, api.namespace).run(named)
    except ApiError as error:
        raise CannotTell(f"cannot audit the cluster of {kubeconfig}: {error}") from None
    return conclude(report_of("audit", summary.results(), context or kubeconfig.name, kubernetes), out)
