"""`podconform audit`: finds which webhooks of a live cluster damage pods. Every request is a read or a dry run."""

import re
from argparse import Namespace
from contextlib import closing

from podconform.audit.direct import Routes
from podconform.audit.runner import Audit
from podconform.audit.running_pods import RunningAudit
from podconform.common.errors import CannotTell
from podconform.common.timeouts import Timeout
from podconform.common.waiting import set_timeout_scale
from podconform.kube.api import Api, ApiError
from podconform.pods.files import named_pods
from podconform.pods.ownership import owned
from podconform.reporting.checklist import announce, report_of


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
            results, mutators = RunningAudit(api, owns).run(namespace), []
        else:
            with closing(Routes(api)) as routes:
                found = Audit(api, namespace, api.namespace, owns, routes if options.direct else None, options.denies)
                summary = found.run(named)
            results, mutators = summary.results(), summary.mutators
    except ApiError as error:
        raise CannotTell(f"cannot audit the cluster of {kubeconfig}: {error}") from None
    report = report_of("audit", results, mutators, context or kubeconfig.name, kubernetes)
    return announce(report, options.out, options.strict)
