"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, as plain processes on loopback."""

import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from podconform.cluster.api import Api, ApiError
from podconform.cluster.commands import telling_line
from podconform.cluster.embedded import flags
from podconform.cluster.embedded.credentials import write_credentials
from podconform.cluster.embedded.layout import Layout
from podconform.cluster.embedded.ports import LOOPBACK, Ports
from podconform.cluster.reaper import Reaper
from podconform.cluster.tools import tool, tool_version
from podconform.cluster.waiting import TimedOut, eventually, expect
from podconform.core.errors import CannotTell
from podconform.core.versions import Version, minor_of

_CONTROLLERS = {"kube-controller-manager": flags.controller_manager, "kube-scheduler": flags.scheduler}
_KUBERNETES = ("kube-apiserver", *_CONTROLLERS)
_ENVIRONMENT = {
    "GOGC": "400",  # less collecting saves CPU, at some cost in memory
    "ETCD_UNSUPPORTED_ARCH": "arm64",  # etcd 3.4 refuses to start there without it
}


class ControlPlane:
    """Usable by itself: `start`, then `api`, then `stop`. It has no node."""

    # Set by `launch`.
    api: Api
    layout: Layout
    server: str
    programs: dict[str, Path]

    def __init__(
        self, version: Version, progress: Callable[[str], None] = lambda _: None, controllers: bool = True
    ) -> None:
        """Without `controllers` there is no `complete`, and it also runs on macOS, which has no builds of them."""
        self.version = version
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
        self.spawn("etcd", [self.programs["etcd"], *flags.etcd()])
        self.wait_for_socket("etcd", flags.ETCD_SOCKET)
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
        (self.layout.folder / "egress.json").write_text(json.dumps(flags.EGRESS_SELECTOR))
        write_credentials(self.layout.folder, self.server)

    def _spawn_api_server(self) -> None:
        self.spawn("kube-apiserver", [self.programs["kube-apiserver"], *flags.api_server(self.version, self._port)])

    def _spawn_controller(self, name: str) -> None:
        self.spawn(name, [self.programs[name], *_CONTROLLERS[name](self.version)])

    def _wait_for_api_server(self) -> None:
        self._wait("kube-apiserver", lambda: self.api.request("GET", "/readyz", timeout=10))

    def _wait(self, name: str, attempt: Callable[[], object]) -> None:
        def attempt_while_all_run() -> None:
            for other, process in self._processes.items():
                if process.poll() is not None:
                    why = telling_line(self._log(other))[:300] or "it printed nothing"
                    raise CannotTell(f"{other} ended with code {process.returncode}: {why}", self._log(other)[-4000:])
            attempt()

        try:
            eventually(name, attempt_while_all_run, timeout=120, retry_on=(ApiError,))
        except TimedOut as error:
            message = f"{name} did not become ready; --timeout-scale gives it longer"
            raise CannotTell(message, f"{error}\n{self._log(name)[-4000:]}") from None

    def _log(self, name: str) -> str:
        return self.layout.log(name).read_text(errors="replace").strip()
