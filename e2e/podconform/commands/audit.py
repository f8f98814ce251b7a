"""`podconform audit`: finds which mutators of a live cluster damage pods. Every request is a read or a dry run."""

import re
from argparse import Namespace

from rich.console import Console

from podconform.audit.runner import Options, audit_mutators
from podconform.audit.running_pods import RunningAudit
from podconform.common.errors import CannotTell
from podconform.common.timeouts import Timeout
from podconform.common.versions import minor_of
from podconform.common.waiting import set_timeout_scale
from podconform.kube.api import Api, ApiError
from podconform.pods.given import named_pods
from podconform.pods.ownership import owned
from podconform.reporting.checklist import announce, report_of
from podconform.reporting.terminal import print_text


def audit(options: Namespace) -> int:
    kubeconfig, namespace, context = options.kubeconfig, options.namespace, options.context
    if namespace is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise CannotTell(f"--namespace {namespace!r} is not the name of a namespace")
    if options.running and options.pod:
        raise CannotTell("--running sends no pod, so it takes no --pod")
    owns = owned(options.allow, options.allow_reorder)
    set_timeout_scale(options.timeout_scale)
    named = named_pods(options.pod)
    api = Api(kubeconfig, context)
    try:
        kubernetes = str(api.request("GET", "/version", timeout=Timeout.CALL).json().get("gitVersion", ""))
        if options.running:
            results, mutators = RunningAudit(api, minor_of(kubernetes) or 0, owns).run(namespace), []
        else:
            settings = Options(namespace, owns, options.denies, options.direct, options.qps, _progress)
            summary = audit_mutators(api, settings, named)
            results, mutators = summary.results(), summary.mutators
    except ApiError as error:
        raise CannotTell(f"cannot audit the cluster of {kubeconfig}: {error}") from None
    report = report_of("audit", results, mutators, context or kubeconfig.name, kubernetes)
    return announce(report, options.out, options.strict)


def _progress(message: str) -> None:
    print_text(Console(stderr=True), message, "cyan")
