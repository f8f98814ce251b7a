"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, as plain processes on loopback."""

import json
import secrets
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import trustme

from podconform.cluster.embedded.layout import (
    API_SERVICE_ADDRESS,
    EGRESS_SOCKET,
    LOOPBACK,
    SERVICE_RANGE,
    Layout,
    Ports,
    kubeconfig_for,
    service_names,
)
from podconform.common.errors import CannotTell
from podconform.common.objects import Json
from podconform.common.timeouts import Timeout
from podconform.common.versions import Version, minor_of
from podconform.common.waiting import TimedOut, eventually, expect
from podconform.kube.api import Api, ApiError
from podconform.kube.calls import DISABLED_METRICS, DISABLED_METRICS_TRIED_UP_TO
from podconform.tools.cache import tool, tool_version
from podconform.tools.commands import telling_line
from podconform.tools.reaper import Reaper

_USERS = {
    "admin": "podconform",
    "kube-controller-manager": "system:kube-controller-manager",
    "kube-scheduler": "system:kube-scheduler",
}

# etcd has no password, so it listens on sockets in our private folder. It wants their names to look like host:port.
ETCD_SOCKET = "etcd:1"
_ETCD_PEER = "unix://etcd-peer:1"

# Sends the API server's calls to Services and pods through the node stand-in.
EGRESS_SELECTOR: Json = {
    "apiVersion": "apiserver.k8s.io/v1beta1",
    "kind": "EgressSelectorConfiguration",
    "egressSelections": [
        {
            "name": "cluster",
            "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": EGRESS_SOCKET}}},
        }
    ],
}
CLIENT_PAIR = "webhook-client.pem"
PRESENTS_CERTIFICATE = "--admission-control-config-file=admission.json"
_ENVIRONMENT = {
    "GOGC": "400",  # less collecting saves CPU, at some cost in memory
    "ETCD_UNSUPPORTED_ARCH": "arm64",  # etcd 3.4 refuses to start there without it
}


def write_credentials(folder: Path, server: str) -> None:
    """ECDSA keys, because RSA ones take a noticeable part of a start-up to make."""
    authority = trustme.CA(key_type=trustme.KeyType.ECDSA)
    authority.cert_pem.write_to_path(folder / "ca.crt")
    authority.private_key_pem.write_to_path(folder / "ca.key")
    in_cluster = [API_SERVICE_ADDRESS, "kubernetes", *service_names("default", "kubernetes")]
    serving = authority.issue_cert(LOOPBACK, "localhost", *in_cluster)
    serving.cert_chain_pems[0].write_to_path(folder / "serving.crt")
    serving.private_key_pem.write_to_path(folder / "serving.key")
    authority.issue_cert("service-accounts").private_key_pem.write_to_path(folder / "service-accounts.key")
    _write_client_certificate(folder, authority)

    tokens = {name: secrets.token_hex(24) for name in _USERS}
    rows = [f"{tokens[name]},{user},{name},system:masters\n" for name, user in _USERS.items()]
    (folder / "tokens.csv").write_text("".join(rows))
    for name, token in tokens.items():
        kubeconfig = folder / f"{name}.kubeconfig"
        kubeconfig.touch(mode=0o600)
        kubeconfig.write_text(json.dumps(kubeconfig_for(server, folder / "ca.crt", {"token": token})))


def _write_client_certificate(folder: Path, authority: trustme.CA) -> None:
    """For `PRESENTS_CERTIFICATE`."""
    client = authority.issue_cert("kube-apiserver", common_name="kube-apiserver")
    client.private_key_and_cert_chain_pem.write_to_path(folder / CLIENT_PAIR)
    user = dict.fromkeys(("client-certificate", "client-key"), CLIENT_PAIR)
    kubeconfig = folder / "webhooks.kubeconfig"
    kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "users": [{"name": "*", "user": user}]}))
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    settings = version | {"kind": "WebhookAdmissionConfiguration", "kubeConfigFile": str(kubeconfig)}
    plugins = [{"name": f"{kind}AdmissionWebhook", "configuration": settings} for kind in ("Mutating", "Validating")]
    (folder / "admission.json").write_text(json.dumps(version | {"kind": "AdmissionConfiguration", "plugins": plugins}))


def etcd() -> list[str]:
    return [
        "--data-dir=etcd",
        f"--listen-client-urls=unix://{ETCD_SOCKET}",
        f"--advertise-client-urls=unix://{ETCD_SOCKET}",
        f"--listen-peer-urls={_ETCD_PEER}",
        f"--initial-advertise-peer-urls={_ETCD_PEER}",
        f"--initial-cluster=default={_ETCD_PEER}",
        "--heartbeat-interval=20",
        "--election-timeout=100",
        "--unsafe-no-fsync",
        "--enable-grpc-gateway=false",
        "--logger=zap",
        "--log-level=error",
    ]


def api_server(version: Version, port: int) -> list[str]:
    return [
        f"--etcd-servers=unix://{ETCD_SOCKET}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=serving.crt",
        "--tls-private-key-file=serving.key",
        "--token-auth-file=tokens.csv",
        "--client-ca-file=ca.crt",  # a chart's kube-scheduler looks this and the next two up
        "--requestheader-client-ca-file=ca.crt",
        "--requestheader-allowed-names=front-proxy",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        "--service-account-key-file=service-accounts.key",
        "--service-account-signing-key-file=service-accounts.key",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--egress-selector-config-file=egress.json",
        "--enable-aggregator-routing",
        "--allow-privileged",  # as on kind, for a pod's spec; nothing runs with privileges
        "--disable-admission-plugins=TaintNodesByCondition",  # only nodelifecycle would lift its taint
        "--profiling=false",
        *([f"--disabled-metrics={DISABLED_METRICS}"] if version.minor <= DISABLED_METRICS_TRIED_UP_TO else []),
        *(f"--runtime-config={api}={state}" for api, state in version.runtime_config.items()),
        *_gates(version),
    ]


def without_look_ups(*more: str) -> str:
    """A flag for an API server that judges another cluster's pods, and lacks the objects that they name."""
    plugins = "NamespaceLifecycle ServiceAccount Priority RuntimeClass PodSecurity LimitRanger ResourceQuota"
    return f"--disable-admission-plugins={','.join([*plugins.split(), *more])}"


def controller_manager(version: Version) -> list[str]:
    return [
        "--kubeconfig=kube-controller-manager.kubeconfig",
        "--controllers=*,-nodelifecycle",  # no node here sends heartbeats
        "--root-ca-file=ca.crt",
        "--cluster-signing-cert-file=ca.crt",  # some webhooks get their certificate by a CertificateSigningRequest
        "--cluster-signing-key-file=ca.key",
        "--service-account-private-key-file=service-accounts.key",
        "--flex-volume-plugin-dir=flex-volumes",
        *_client_of_the_api(version),
    ]


def scheduler(version: Version) -> list[str]:
    return ["--kubeconfig=kube-scheduler.kubeconfig", *_client_of_the_api(version)]


def _client_of_the_api(version: Version) -> list[str]:
    return ["--secure-port=0", "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=2000", *_gates(version)]


def _gates(version: Version) -> list[str]:
    return [f"--feature-gates={name}={str(on).lower()}" for name, on in version.feature_gates.items()]


_CONTROLLERS = {"kube-controller-manager": controller_manager, "kube-scheduler": scheduler}
_KUBERNETES = ("kube-apiserver", *_CONTROLLERS)


class ControlPlane:
    """Usable by itself: `start`, then `api`, then `stop`. It has no node."""

    # Set by `launch`.
    api: Api
    layout: Layout
    server: str
    programs: dict[str, Path]

    def __init__(
        self,
        version: Version,
        progress: Callable[[str], None] = lambda _: None,
        controllers: bool = True,
        flags: Sequence[str] = (),
    ) -> None:
        """Without `controllers` there is no `complete`, and it also runs on macOS, which has no builds of them."""
        self.version, self._flags = version, flags  # more for the API server
        self._servers = _KUBERNETES if controllers else _KUBERNETES[:1]
        self._progress = progress
        self._ports = Ports()
        self._reaper: Reaper | None = None
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        """Return once new namespaces get their default ServiceAccount. Raises CannotTell; `stop` still applies."""
        self.launch()
        self.complete()

    def launch(self) -> None:
        """The first half of `start`: the API server is on its way, and `spawn` works."""
        if sys.platform != "linux" and self._servers == _KUBERNETES:
            raise CannotTell("the embedded provider needs Linux; use --provider kind")
        self.programs = {name: tool(name, str(self.version), self._progress) for name in self._servers}
        self.programs["etcd"] = tool("etcd", progress=self._progress)
        self._progress(f"starting Kubernetes {self.version}")
        try:
            self._prepare_folder()
        except OSError as error:
            raise CannotTell(f"cannot set up the control plane's temporary folder: {error}") from None
        self.spawn("etcd", [self.programs["etcd"], *etcd()])
        self.wait_for_socket("etcd", ETCD_SOCKET)
        self._spawn_api_server()
        self.api = Api(self.layout.kubeconfig)

    def wait_until_serving(self) -> None:
        """After `launch`, all that is needed for an API server with no controllers."""
        self._wait_for_api_server()
        # An overridden program must not let one version's results pass for another's.
        if minor_of(served := self.api.server_version()) != self.version.minor:
            raise CannotTell(f"{self.programs['kube-apiserver']} is Kubernetes {served}, not {self.version}")

    def complete(self) -> None:
        """The second half of `start`."""
        self.wait_until_serving()
        for name in _CONTROLLERS:
            self._spawn_controller(name)
        self._wait("kube-controller-manager", lambda: self.api.get("ServiceAccount", "default", "default"))

    def stop(self) -> None:
        problem = self._reaper.reap() if self._reaper else None
        for process in self._processes.values():
            process.wait()
        self._ports.release()
        if problem:
            self._progress(f"the control plane was not fully removed: {problem}")

    def keep(self) -> str:
        """Leave everything running, and return the shell command that ends it."""
        assert self._reaper
        self._reaper.disarm()
        self._processes.clear()
        return f"kill -KILL -{self._reaper.group}; rm -rf {shlex.quote(str(self.layout.folder))}"

    def restart_api_server(self) -> None:
        """The controllers restart too, as on losing their lease: a cache that missed events can stall them."""
        controllers = [name for name in _CONTROLLERS if name in self._processes]
        for process in map(self._processes.pop, ("kube-apiserver", *controllers)):
            process.kill()
            process.wait()
        self._spawn_api_server()
        self._wait_for_api_server()
        for name in controllers:
            self._spawn_controller(name)

    def versions(self) -> dict[str, str]:
        return {name: tool_version(path, name) for name, path in self.programs.items()}

    def spawn(self, name: str, command: Sequence[str | Path], env: Mapping[str, str] = _ENVIRONMENT) -> None:
        """Start a process that ends with the control plane."""
        assert self._reaper
        try:
            with self.layout.log(name).open("ab") as log:
                self._processes[name] = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.layout.folder,
                    env=env,
                    process_group=self._reaper.group,
                )
        except OSError as error:
            raise CannotTell(f"cannot run {command[0]}: {error.strerror}") from None

    def wait_for_socket(self, owner: str, socket: str) -> None:
        self._wait(owner, lambda: expect((self.layout.folder / socket).exists(), "it does not listen"))

    def _prepare_folder(self) -> None:
        self.layout = Layout(Path(tempfile.mkdtemp(prefix="podconform-")).absolute())
        self._reaper = Reaper(folder=self.layout.folder)
        self._port = self._ports.reserve()
        self.server = f"https://{LOOPBACK}:{self._port}"
        self.layout.log("etcd").parent.mkdir()
        (self.layout.folder / "egress.json").write_text(json.dumps(EGRESS_SELECTOR))
        write_credentials(self.layout.folder, self.server)

    def _spawn_api_server(self) -> None:
        self.spawn(
            "kube-apiserver", [self.programs["kube-apiserver"], *api_server(self.version, self._port), *self._flags]
        )

    def _spawn_controller(self, name: str) -> None:
        self.spawn(name, [self.programs[name], *_CONTROLLERS[name](self.version)])

    def _wait_for_api_server(self) -> None:
        self._wait("kube-apiserver", lambda: self.api.request("GET", "/readyz", timeout=Timeout.CALL))

    def _wait(self, name: str, attempt: Callable[[], object]) -> None:
        def attempt_while_all_run() -> None:
            for other, process in self._processes.items():
                if process.poll() is not None:
                    why = telling_line(self._log(other))[:300] or "it printed nothing"
                    raise CannotTell(f"{other} ended with code {process.returncode}: {why}", self._log(other)[-4000:])
            attempt()

        try:
            eventually(name, attempt_while_all_run, timeout=Timeout.SERVER, retry_on=(ApiError,))
        except TimedOut as error:
            message = f"{name} did not become ready; --timeout-scale gives it longer"
            raise CannotTell(message, f"{error}\n{self._log(name)[-4000:]}") from None

    def _log(self, name: str) -> str:
        return self.layout.log(name).read_text(errors="replace").strip()
