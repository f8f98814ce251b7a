"""The sandbox in which a pod has its own network and each container its own file system. Nothing is rewritten."""

import importlib.metadata
import os
import socket
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from podconform.cluster.embedded.layout import API_SERVICE_ADDRESS, API_SERVICE_PORT, LOOPBACK
from podconform.cluster.embedded.node.container import Launch
from podconform.cluster.embedded.node.host_files import loaded_by, system_files
from podconform.cluster.embedded.node.informer import in_background
from podconform.cluster.embedded.node.namespace import PodNamespace, program_in
from podconform.cluster.embedded.node.projection import expand
from podconform.cluster.embedded.node.sandbox import SERVICE_ACCOUNT, BaseSandbox, Host
from podconform.cluster.embedded.programs import Programs, files_of, is_pid_1, resolve, resolve_hook
from podconform.common.objects import Json, name_of

_RUN, _VAR_RUN = Path("/run"), Path("/var/run")
_OWN = {
    Path("/dev"): ["--dev"],
    Path("/proc"): ["--proc"],
    Path("/tmp"): ["--tmpfs"],
    Path("/var/tmp"): ["--tmpfs"],
    _RUN: ["--tmpfs"],
    _VAR_RUN: ["--symlink", "../run"],
}

_HOME = Path("/run/podconform/home")
_KUBECONFIG = "/run/podconform/kubeconfig"
_BYTECODE = "/run/podconform/bytecode"
_IN_ETC = "hosts", "nsswitch.conf", "resolv.conf"
_LONGEST_HOSTNAME = 63
_IN_CLUSTER = {
    "KUBERNETES_SERVICE_HOST": API_SERVICE_ADDRESS,
    "KUBERNETES_SERVICE_PORT": str(API_SERVICE_PORT),
    "KUBERNETES_SERVICE_PORT_HTTPS": str(API_SERVICE_PORT),
}


@dataclass(frozen=True)
class Mount:
    path: str
    source: Path | None = None  # None for an empty folder
    read_only: bool = False


def root_options(mounts: Iterable[Mount], needed: Iterable[Path], hidden: Path) -> list[str]:
    """`needed` are host paths that the program loads: they show even below /tmp or a mount. `hidden` never does."""
    by_path = {_real(mount.path): mount for mount in mounts}
    own = _OWN | {path: ["--bind", str(m.source)] if m.source else ["--tmpfs"] for path, m in by_path.items()}
    shown = {path for path in system_files() if own.keys().isdisjoint(path.parents)}
    shown |= {path for path in needed if path.parts[1] not in ("dev", "proc") and not path.is_relative_to(hidden)}
    # What lies in a shown folder comes with it, unless a mount is in between.
    above = {path: next((up for up in path.parents if up in shown or up in own), None) for path in shown}
    tops = [path for path, up in above.items() if up is None or up in own]
    steps = dict(_from_host(tops, own)) | own | {hidden: ["--tmpfs"]}
    options = [word for path in sorted(steps) for word in (*steps[path], str(path))]  # parents sort first
    # Last, as a mount inside another needs its mount point made.
    return options + [word for path, m in by_path.items() if m.read_only for word in ("--remount-ro", str(path))]


def _real(mount_path: str) -> Path:
    path = Path(os.path.normpath("/" + mount_path.lstrip("/")))
    return _RUN / path.relative_to(_VAR_RUN) if path.is_relative_to(_VAR_RUN) else path


def _from_host(tops: list[Path], own: Collection[Path]) -> Iterator[tuple[Path, list[str]]]:
    """No mount point can be made in a read-only folder, so a folder that lacks one is put together entry by entry."""
    lacking = [path for path in own if not os.path.exists(path) or path.resolve() != path]  # noqa: PTH110
    above = {parent for path in lacking for parent in path.parents}
    pending = tops.copy()
    while pending:
        path = pending.pop()
        with suppress(OSError):  # the user cannot read it
            if path in own:
                continue
            if path in above:
                pending += path.iterdir()
            elif path.is_symlink():
                yield path, ["--symlink", str(path.readlink())]
            else:
                yield path, ["--ro-bind-try", str(path)]


@cache
def _lacks_bytecode() -> bool:
    """Whether our packages were installed without it, as uv does. A container cannot add it to them."""
    return not any(file.suffix == ".pyc" for file in importlib.metadata.files("psutil") or [])


class IsolatedSandbox(BaseSandbox):
    def __init__(self, host: Host, pod: Json, programs: Programs, address: str) -> None:
        assert host.bwrap
        super().__init__(host, pod, programs, address)
        self._hostname = (pod["spec"].get("hostname") or name_of(pod))[:_LONGEST_HOSTNAME]
        self._hosts = b""
        (self._folder / "hosts").touch()
        (self._folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        search = f"{self._namespace}.svc.cluster.local svc.cluster.local cluster.local"
        (self._folder / "resolv.conf").write_text(f"search {search}\nnameserver {LOOPBACK}\n")  # only to be read
        server = f"https://{API_SERVICE_ADDRESS}:{API_SERVICE_PORT}"
        self._write_kubeconfig(self._folder / "kubeconfig", server, SERVICE_ACCOUNT)
        self._network = PodNamespace(host.bwrap, address)
        in_background(host.network.serve_services, self._network.listener, urlsplit(host.server).port)
        host.network.add_pod(pod, address, self._network.dial)

    def close(self) -> None:
        super().close()
        self._network.close()

    def project(self, container: Json, *, starting: bool = False) -> None:
        with self._lock:
            self._write_hosts()
        super().project(container, starting=starting)

    def launch(self, container: Json) -> Launch:
        self.project(container, starting=True)
        variables = self._projection(self.address).environment(container)
        program, arguments = resolve(container, self._programs)
        env = self._base_environment(_HOME) | _IN_CLUSTER | {"HOSTNAME": self._hostname}
        mounts = [Mount(f"/etc/{name}", self._folder / name, read_only=True) for name in _IN_ETC]
        mounts += [Mount(at, Path(local), read_only=True) for at, local in files_of(container, self._programs).items()]
        mounts += [Mount(str(_HOME)), *(self._mount(container, mount) for mount in container.get("volumeMounts", []))]
        if any(mount.path.rstrip("/") == SERVICE_ACCOUNT for mount in mounts):  # for a program that reads only this
            mounts.append(Mount(_KUBECONFIG, self._folder / "kubeconfig"))
            env["KUBECONFIG"] = _KUBECONFIG
        if program[0] == sys.executable and _lacks_bytecode():  # else Python would compile anew at each start
            self._host.layout.bytecode.mkdir(exist_ok=True)
            mounts.append(Mount(_BYTECODE, self._host.layout.bytecode))
            env["PYTHONPYCACHEPREFIX"] = _BYTECODE
        folder = container.get("workingDir") or "/"
        in_a_mount = any(Path(folder).is_relative_to(mount.path) for mount in mounts)
        if not (in_a_mount or os.path.isdir(folder)):  # noqa: PTH112 (never raises)
            mounts.append(Mount(folder))

        hook = resolve_hook(container, self._programs)
        needed = loaded_by(program) | (loaded_by(hook[0]) if hook and hook[0] else set())
        options = root_options(mounts, needed, hidden=self._host.layout.folder)
        options += ["--dir", folder, "--chdir", folder, "--hostname", self._hostname]
        if is_pid_1(self.pod):
            options.append("--as-pid-1")
        command = [*program, *(expand(argument, _IN_CLUSTER | variables) for argument in arguments)]
        launch = Launch(self._network.command(options, command), env | variables, self._folder, program_in)
        if not hook:
            return launch
        declared, (name, *rest) = hook
        # The host has its shell and its `sleep` in other folders than an image may.
        words = [*(declared or [PurePosixPath(name).name]), *rest]
        return replace(launch, pre_stop=lambda pid: self._network.command_beside(pid, words))

    def probe_dial(self, port: int, timeout: float) -> socket.socket:
        return self._network.dial(port, timeout)

    def _mount(self, container: Json, mount: Json) -> Mount:
        source = self._volume_folder(container, mount) / mount.get("subPath", "")
        writable = "emptyDir" in self._volumes[mount["name"]] and not mount.get("readOnly")
        return Mount(mount["mountPath"], source, read_only=not writable)

    def _write_hosts(self) -> None:
        """In place, as containers have this very file mounted."""
        own = ["127.0.0.1 localhost", "::1 localhost", f"{self.address} {self._hostname}"]
        hosts = "\n".join([*own, *self._host.network.hosts(self._namespace), ""]).encode()
        if hosts != self._hosts:
            with (self._folder / "hosts").open("r+b") as file:
                file.write(hosts)
                file.truncate()
            self._hosts = hosts
