"""`podconform probe --k8s` and `--policy`: the suite's checks that need only a real API server."""

import contextlib
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console

from podconform.checks.probe.endpoint import Endpoint
from podconform.checks.probe.environment import ProbeEnvironment
from podconform.checks.probe.plugin import EndpointPlugin, ProbePlan, ProbePlugin
from podconform.checks.probe.policies import PolicyEnvironment, read_policies
from podconform.checks.probe.registered import RegisteredEnvironment
from podconform.cluster.api_server_only import ApiServerOnly
from podconform.cluster.base import ClusterOptions
from podconform.commands.run import run_checks
from podconform.common.errors import CannotTell
from podconform.common.timeouts import Timeout
from podconform.common.versions import DEFAULT_VERSION, POLICIES, select_versions
from podconform.common.waiting import TimedOut, eventually, set_timeout_scale
from podconform.pods.given import named_pods
from podconform.reporting.terminal import print_text

_WITH_OWN_CHECKS = ["-o", "python_files=test_*.py probe.py"]  # its name keeps that file out of `run`


def probe_webhook(endpoint: Endpoint, options: Namespace) -> int:
    cluster = _cluster(options)
    with contextlib.ExitStack() as stack:
        if file := options.write_kubeconfig:
            stack.callback(cluster.stop)
            stack.enter_context(_kubeconfig_of(cluster, file))
            cluster.options.progress(f"start the webhook now, with the kubeconfig {file}")
            try:
                eventually("the webhook", endpoint.connect, timeout=Timeout.SERVER, retry_on=(CannotTell,))
            except TimedOut as error:
                raise CannotTell(str(error)) from None
        else:
            endpoint.connect()  # nothing is downloaded or started for a webhook that cannot be reached
        environment = ProbeEnvironment(cluster, endpoint)
        return _run(cluster, environment, options, [EndpointPlugin(environment)], _WITH_OWN_CHECKS)


@contextlib.contextmanager
def _kubeconfig_of(cluster: ApiServerOnly, file: Path) -> Iterator[None]:
    """The file is empty until the API server serves, and goes at the end."""
    try:
        file.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise CannotTell(f"cannot make {file}: {error.strerror}") from None
    try:
        cluster.start({})
        file.write_bytes(cluster.kubeconfig.read_bytes())
        yield
    finally:
        file.unlink(missing_ok=True)


def probe_policies(options: Namespace, owns: Sequence[str]) -> int:
    objects, pods, cluster = read_policies(options.policy), named_pods(options.pod), _cluster(options)
    if cluster.version.minor < POLICIES.since:
        raise CannotTell(f"--policy needs Kubernetes 1.{POLICIES.since} or later")
    return _run(cluster, PolicyEnvironment(cluster, options.policy, objects, owns, pods), options)


def _cluster(options: Namespace) -> ApiServerOnly:
    """Not yet started."""
    version, *others = select_versions(DEFAULT_VERSION if options.k8s is None else options.k8s, "embedded")
    if others:
        raise CannotTell(f"probe takes one version for --k8s, such as {version}")
    set_timeout_scale(options.timeout_scale)
    console = Console()
    return ApiServerOnly(
        version, ClusterOptions(progress=lambda text: print_text(console, f"[{version}] {text}", "cyan"))
    )


def _run(
    cluster: ApiServerOnly,
    environment: RegisteredEnvironment,
    options: Namespace,
    plugins: Sequence[object] = (),
    arguments: Sequence[str] = (),
) -> int:
    with tempfile.TemporaryDirectory(prefix="podconform-") as scratch, contextlib.ExitStack() as stack:
        stack.callback(cluster.stop)
        cluster.launch()
        plan = ProbePlan(
            provider=ApiServerOnly,
            capabilities=cluster.capabilities,
            versions=[cluster.version],
            target=environment.target,
            out=(options.out or Path(scratch)).absolute(),
            cluster_options=cluster.options,
            kube_scheduler=None,
            flags=_flags_to_repeat(options),
            prepared=environment,
        )
        shared = {key: getattr(options, key) for key in ("k", "timeout_scale", "strict")}
        as_run = Namespace(jobs=1, out=plan.out if options.out else None, **shared)
        code = run_checks(as_run, plan, [ProbePlugin(plan), *plugins], arguments)
    if options.out:
        print_text(Console(), f"Reports are in {options.out}")
    return code


def _flags_to_repeat(options: Namespace) -> list[str]:
    """Apart from --k8s and -k."""
    given: dict[str, Sequence[object]] = {
        "--policy": options.policy,
        "--ca": [options.ca],
        "--client-cert": [options.client_cert],
        "--client-key": [options.client_key],
        "--write-kubeconfig": [options.write_kubeconfig],
        "--configuration": [options.configuration],
        "--allow": options.allow,
        "--allow-reorder": options.allow_reorder,
        "--denies": options.denies,
    }
    flags = [f"{flag}={value}" for flag, values in given.items() for value in values if value]
    for paths in options.pod:
        flags += ["--pod", *paths] if paths[1:] else [f"--pod={paths[0]}"]
    return [options.url, *flags] if options.url else flags
