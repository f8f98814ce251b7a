"""`podconform probe --k8s`: the probe's own checks, and the suite's behind a real API server, as one run."""

import contextlib
import tempfile
from argparse import Namespace
from pathlib import Path

from rich.console import Console

from podconform.checks.probe.endpoint import Endpoint
from podconform.checks.probe.environment import ProbeEnvironment
from podconform.checks.probe.plugin import ProbePlan, ProbePlugin
from podconform.cluster.api_server_only import ApiServerOnly
from podconform.cluster.base import ClusterOptions
from podconform.commands.run import run_checks
from podconform.common.errors import CannotTell
from podconform.common.versions import select_versions
from podconform.common.waiting import set_timeout_scale
from podconform.reporting.terminal import print_text

_WITH_OWN_CHECKS = ["-o", "python_files=test_*.py probe.py"]  # its name keeps that file out of `run`


def probe_behind_api_server(
    endpoint: Endpoint,
    k8s: str,
    selection: str | None,
    out: Path | None,
    timeout_scale: float,
    flags: list[str],
    strict: bool = False,
) -> int:
    """`flags` repeat the command, apart from --k8s and -k."""
    version, *others = select_versions(k8s, "embedded")
    if others:
        raise CannotTell(f"probe takes one version for --k8s, such as {version}")
    set_timeout_scale(timeout_scale)
    with contextlib.closing(endpoint.client()) as client:
        client.connect()  # nothing is downloaded or started for a webhook that cannot be reached

    console = Console()
    cluster_options = ClusterOptions(progress=lambda message: print_text(console, f"[{version}] {message}", "cyan"))
    cluster = ApiServerOnly(version, cluster_options)
    with tempfile.TemporaryDirectory(prefix="podconform-") as scratch, contextlib.ExitStack() as stack:
        stack.callback(cluster.stop)
        cluster.launch()
        environment = ProbeEnvironment(cluster, endpoint)
        plan = ProbePlan(
            provider=ApiServerOnly,
            capabilities=cluster.capabilities,
            versions=[version],
            target=environment.target,
            out=(out or Path(scratch)).absolute(),
            cluster_options=cluster_options,
            kube_scheduler=None,
            flags=flags,
            prepared=environment,
        )
        options = Namespace(
            k=selection, jobs=1, out=plan.out if out else None, timeout_scale=timeout_scale, strict=strict
        )
        code = run_checks(options, plan, [ProbePlugin(plan, endpoint)], _WITH_OWN_CHECKS)
    if out:
        print_text(console, f"Reports are in {out}")
    return code
