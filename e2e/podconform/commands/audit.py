"""`podconform audit`: finds which webhooks of a live cluster damage pods. Every request is a read or a dry run."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from podconform.audit.direct import Routes
from podconform.audit.runner import Audit
from podconform.audit.running_pods import RunningAudit
from podconform.commands.checklist import conclude
from podconform.common.errors import CannotTell
from podconform.common.waiting import set_timeout_scale
from podconform.kube.api import Api, ApiError
from podconform.pods.files import named_pods
from podconform.pods.ownership import parse_pointer, reorder
from podconform.reporting.checklist import report_of


def audit(
    kubeconfig: Path,
    namespace: str | None,
    pods: list[Path],
    timeout_scale: float,
    context: str | None = None,
    out: Path | None = None,
    *,
    direct: bool = False,
    running: bool = False,
    allow: Sequence[str] = (),
    allow_reorder: Sequence[str] = (),
) -> int:
    if namespace is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise CannotTell(f"--namespace {namespace!r} is not the name of a namespace")
    if running and pods:
        raise CannotTell("--running sends no pod, so it takes no --pod")
    for pointer in allow:
        parse_pointer(pointer)
    owns = (*allow, *map(reorder, allow_reorder))
    set_timeout_scale(timeout_scale)
    named = named_pods(pods)
    api = Api(kubeconfig, context)
    try:
        kubernetes = str(api.request("GET", "/version", timeout=10).json().get("gitVersion", ""))
        if running:
            results = RunningAudit(api, owns).run(namespace)
        else:
            with closing(Routes(api)) as routes:
                results = Audit(api, namespace, api.namespace, owns, routes if direct else None).run(named).results()
    except ApiError as error:
        raise CannotTell(f"cannot audit the cluster of {kubeconfig}: {error}") from None
    return conclude(report_of("audit", results, context or kubeconfig.name, kubernetes), out)
