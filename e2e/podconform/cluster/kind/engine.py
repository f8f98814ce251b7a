"""The container engine, Docker or Podman, and how many clusters it holds."""

import json
import os
import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig
from podconform.common.timeouts import Timeout
from podconform.tools.commands import Finished, run

CHOICE_VARIABLE = "KIND_EXPERIMENTAL_PROVIDER"  # kind's own
_REMEDIES = {
    "docker": "start Docker and check that `docker info` works for this user",
    "podman": "check that `podman info` works; on macOS run `podman machine start`",
}
_MORE_MEMORY = {
    "colima": "run `colima stop`, then `colima start --memory 4`",
    "docker": "see Settings, Resources in Docker Desktop; with Colima, `colima stop`, then `colima start --memory 4`",
    "podman": "run `podman machine stop`, `podman machine set --memory 4096`, then `podman machine start`",
}
_NEEDS_CGROUP_V2 = 35
_GIB = 2**30
_MEMORY_NEEDED = 2.5 * _GIB  # an engine given 3 GiB reports somewhat less

INOTIFY_LIMIT = Path("/proc/sys/fs/inotify/max_user_instances")
RAISE_INOTIFY_LIMIT = "sudo sysctl fs.inotify.max_user_instances=512 fs.inotify.max_user_watches=524288"
# What to allow for one cluster. Its inotify instances are counted together with all others of the same user.
_CORES, _MEMORY, _INOTIFY_INSTANCES = 2, 3 * 2**30, 128


@dataclass(frozen=True)
class Engine:
    name: str
    version: str
    memory: int
    identity: str  # tells apart the engines that one client can be pointed at
    cores: int = 0  # 0 or empty where the engine does not say
    kernel: str = ""
    host: str = ""
    client_version: str = ""  # of a Podman that drives a virtual machine
    has_cgroup_v1: bool = False

    @property
    def kind_environment(self) -> dict[str, str]:
        return {**os.environ, CHOICE_VARIABLE: self.name}

    def run(self, *arguments: str, timeout: float = Timeout.COMMAND, check: bool = True) -> Finished:
        # Attestations hold the time of the build, which would give the same content a new id each time.
        environment = {**os.environ, "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        return run([self.name, *arguments], timeout=timeout, check=check, env=environment)

    def build(self, *arguments: str) -> None:
        """A container builder keeps the image to itself without --load, a flag that the legacy builder refuses."""
        if self.name == "docker":
            try:
                self.run("build", "--load", *arguments, timeout=Timeout.BUILD)
                return
            except CannotTell as error:
                if "unknown flag: --load" not in error.details:
                    raise
        self.run("build", *arguments, timeout=Timeout.BUILD)

    def image(self, reference: str) -> Json | None:
        """What the engine knows of an image, if it has it."""
        answer = self.run("image", "inspect", "--", reference, check=False)
        return None if answer.code else dict(json.loads(answer.stdout)[0])

    def nodes(self, cluster: str) -> dict[str, str]:
        """A kind cluster's containers, running or not: name to id."""
        label = f"label=io.x-k8s.kind.cluster={cluster}"
        words = self.run("ps", "--all", "--no-trunc", f"--filter={label}", "--format={{.Names}} {{.ID}}").stdout.split()
        return dict(zip(words[::2], words[1::2], strict=True))


def find_engine() -> Engine | None:
    """The first engine that answers."""
    try:
        return _search()
    except CannotTell:
        return None


def require_engine(minor: int = 0) -> Engine:
    """An engine that can hold a cluster of this version, or a CannotTell that says what to do."""
    engine = _search()
    if 0 < engine.memory < _MEMORY_NEEDED:
        problem = f"{engine.name} has {engine.memory / _GIB:.1f} GiB of memory, too little for a kind cluster"
        raise CannotTell(f"{problem}; give it 4 GiB: {_MORE_MEMORY.get(engine.host, _MORE_MEMORY[engine.name])}")
    if engine.has_cgroup_v1 and minor >= _NEEDS_CGROUP_V2:
        raise CannotTell(
            f"{engine.name} runs on cgroup v1, which a kubelet refuses from Kubernetes 1.{_NEEDS_CGROUP_V2} on;"
            " switch its host to cgroup v2, or use an earlier --k8s or --provider embedded"
        )
    return engine


def _search() -> Engine:
    chosen = os.environ.get(CHOICE_VARIABLE)
    if chosen and chosen not in _REMEDIES:
        raise CannotTell(f"{CHOICE_VARIABLE} is {chosen!r}; set it to docker or podman, or unset it")
    candidates = [chosen] if chosen else list(_REMEDIES)
    problems = []
    for name in filter(shutil.which, candidates):
        try:
            return _ask(name)
        except CannotTell as error:
            problems.append(f"{name} does not answer ({error}); {_REMEDIES[name]}")
    first, *others = problems or [f"found no {' or '.join(candidates)} on PATH; install one"]
    raise CannotTell(f"kind needs a container engine: {first}, or use --provider embedded", "\n".join(others))


def _ask(name: str) -> Engine:
    answer = run([name, "info", "--format", "{{json .}}"], timeout=Timeout.CALL, check=False)
    try:
        info = json.loads(answer.stdout)
    except ValueError:
        info = None
    # Told apart by the answer, because `docker` may be Podman's stand-in script.
    if version := dig(info, "version", "Version"):
        host = info.get("host") or {}
        return Engine(
            "podman",
            version,
            memory=host.get("memTotal") or 0,
            identity=f"{host.get('hostname')}:{dig(info, 'store', 'graphRoot')}",
            cores=host.get("cpus") or 0,
            kernel=host.get("kernel") or "",
            client_version=dig(info, "Client", "Version") or "",
            has_cgroup_v1=host.get("cgroupVersion") == "v1",
        )
    if version := dig(info, "ServerVersion"):
        return Engine(
            "docker",
            version,
            memory=info.get("MemTotal") or 0,
            identity=str(info.get("ID")),
            cores=info.get("NCPU") or 0,
            kernel=info.get("KernelVersion") or "",
            host=info.get("Name") or "",
            has_cgroup_v1=info.get("CgroupVersion") == "1",
        )
    # Some Docker clients exit with 0, and put the failure in the answer.
    raise CannotTell(" ".join((dig(info, "ServerErrors") or [answer.complaint])[0].split()))


def clusters_at_once(engine: Engine, wanted: int, say: Callable[[str], None]) -> int:
    room = max(1, min(wanted, (engine.cores or os.cpu_count() or 1) // _CORES, engine.memory // _MEMORY))
    if engine.kernel in ("", platform.release()) and INOTIFY_LIMIT.exists():  # the engine shares our kernel
        limit = int(INOTIFY_LIMIT.read_text())
        if (fitting := max(1, limit // _INOTIFY_INSTANCES)) < room:
            say(f"Clusters run {fitting} at a time, as the inotify limit is {limit}. For more: {RAISE_INOTIFY_LIMIT}")
            return fitting
    return room
