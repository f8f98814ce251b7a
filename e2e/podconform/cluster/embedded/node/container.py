"""One container as a local process: started, probed, restarted and stopped."""

import http.client
import math
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from podconform.cluster.base import FAILED_HOOK, NOT_RUN_BY_STAND_IN
from podconform.cluster.embedded.layout import LOOPBACK, dial_loopback
from podconform.cluster.embedded.node.informer import in_background
from podconform.cluster.embedded.node.network import ENDPOINT_LAG_SECONDS
from podconform.cluster.embedded.node.projection import Missing
from podconform.cluster.embedded.node.signals import terminate
from podconform.cluster.embedded.node.status import State, timestamp, waiting
from podconform.cluster.embedded.programs import NotRunnable, is_pid_1
from podconform.common.objects import Json, dig
from podconform.common.waiting import scaled
from podconform.tools.commands import kill_tree

Dial = Callable[[int, float], socket.socket]  # by port and time-out

_EAGER_SECONDS = 0.1
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the kubelet does not verify either
_UNVERIFIED.check_hostname = False
_UNVERIFIED.verify_mode = ssl.CERT_NONE

_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_LEAST_GRACE_SECONDS = 2  # the kubelet always leaves this much between SIGTERM and SIGKILL
_LONGEST_BACK_OFF_SECONDS = 10
_COULD_NOT_START = 128


class ProbeState:
    """A probe's thresholds and timing. Until its first success it is tried more often, to start pods sooner."""

    def __init__(self, probe: Json, started: float, *, passing: bool = False) -> None:
        self._probe = probe
        self._eager = not passing
        self._contrary = 0
        self.passing = passing
        self.due: float = started + probe.get("initialDelaySeconds", 0)
        self.gives_up = self.due + scaled(probe["periodSeconds"] * probe["failureThreshold"])

    def record(self, success: bool, now: float) -> None:
        self._contrary = 0 if success == self.passing else self._contrary + 1
        if self._contrary >= self._probe["successThreshold" if success else "failureThreshold"]:
            self.passing, self._contrary = success, 0
        self._eager = self._eager and not success and now < self.gives_up
        self.due = now + (_EAGER_SECONDS if self._eager else self._probe["periodSeconds"])


def local_port(probe: Json, container: Json, ports: Mapping[int, int] | None) -> int:
    """`ports` is None for a pod with its own network. On the host's, an undeclared port may be someone else's."""
    action = probe.get("httpGet") or probe.get("tcpSocket")
    if action is None:
        raise NotRunnable(f"the exec or gRPC probe of {container['name']} needs a kubelet")
    named = {port.get("name"): port["containerPort"] for port in container.get("ports", [])}
    number = named.get(action["port"], action["port"])
    if ports is None and isinstance(number, int):
        return number
    if ports is None or number not in ports:
        raise NotRunnable(f"{container['name']} probes the port {action['port']}, which is no declared containerPort")
    return ports[number]


def succeeds(probe: Json, port: int, dial: Dial = dial_loopback) -> bool:
    timeout = scaled(probe["timeoutSeconds"])
    try:
        if "tcpSocket" in probe:
            dial(port, timeout).close()
            return True
        get = probe["httpGet"]
        with closing(http.client.HTTPConnection(LOOPBACK, port)) as connection:
            connection.sock = dial(port, timeout)
            if get.get("scheme") == "HTTPS":
                connection.sock = _UNVERIFIED.wrap_socket(connection.sock)
            headers = {header["name"]: header["value"] for header in get.get("httpHeaders", [])}
            connection.request("GET", "/" + get.get("path", "").removeprefix("/"), headers=headers)
            response = connection.getresponse()
            response.read(10_000)
            return 200 <= response.status < 400
    except (OSError, http.client.HTTPException):
        return False


@dataclass(frozen=True)
class Launch:
    command: list[str]
    env: dict[str, str]
    folder: Path
    program: Callable[[int], int | None] = lambda pid: pid  # the pid of the program, by that of `command`
    pre_stop: Callable[[int], list[str]] | None = None  # what runs a hook that is a command, by the program's pid


class Container:
    """Its own thread runs it, and calls `on_change` after each change of `state`. `warn` makes an Event."""

    def __init__(
        self,
        spec: Json,
        pod: Json,
        ports: Mapping[int, int] | None,
        log: Path,
        on_change: Callable[[], None],
        warn: Callable[[str, str], None],
        dial: Dial,
    ) -> None:
        self.spec = spec
        self.state = State()
        self.active = False
        self._log, self._on_change, self._warn, self._dial = log, on_change, warn, dial
        self._ports, self._is_pid_1 = ports, is_pid_1(pod)
        self._policy = pod["spec"]["restartPolicy"]
        self._grace: float = pod["spec"]["terminationGracePeriodSeconds"]
        kinds = [kind for kind in _PROBES if kind in spec]
        self._probed_ports = {kind: local_port(spec[kind], spec, ports) for kind in kinds}
        self._kill_at = math.inf
        self._needed_until = 0.0
        self._begun = False
        self._wake = threading.Event()

    def start(self, prepare: Callable[[], Launch], *, init: bool) -> None:
        """A second call does nothing."""
        if not self._begun:
            self._begun = self.active = True
            policy = "OnFailure" if init and self._policy == "Always" else self._policy
            in_background(self._supervise, prepare, self.spec.get("restartPolicy", policy))

    def stop(self, kill_at: float, needed_until: float) -> None:
        """Begin to stop. A later call can only shorten the grace period.

        A program that ignores SIGTERM is killed at `needed_until`: the rest of its grace period would show nothing new.
        """
        self._needed_until = needed_until
        if kill_at < self._kill_at:
            self._kill_at = kill_at
            self._wake.set()

    @property
    def _stopping(self) -> bool:
        return self._kill_at < math.inf

    def _supervise(self, prepare: Callable[[], Launch], policy: str) -> None:
        runs = 0
        while not self._stopping:
            try:
                launch = prepare()
            except (Missing, OSError) as problem:
                self._set(current=waiting("CreateContainerConfigError", str(problem)))
                self._back_off(0.1)
                continue
            ended = self._run(launch, restarts=runs)
            runs += 1
            if self._stopping or policy == "Never" or (policy == "OnFailure" and not ended["terminated"]["exitCode"]):
                self._set(current=ended, started=False, ready=False)
                break
            self._set(current=waiting("CrashLoopBackOff"), last=ended, started=False, ready=False)
            self._back_off(min(2 ** (runs - 1) - 1, _LONGEST_BACK_OFF_SECONDS))
        self.active = False
        self._on_change()

    def _run(self, launch: Launch, restarts: int) -> Json:
        began = timestamp()
        if not (process := self._spawn(launch.command, launch)):
            return _terminated(_COULD_NOT_START, began)
        self._set(current={"running": {"startedAt": began}}, restarts=restarts)
        self._probe_while_healthy(process)
        if process.returncode is None:
            self._terminate(process, launch)
        code = process.wait()
        return _terminated(code if code >= 0 else 128 - code, began)

    def _spawn(self, command: list[str], launch: Launch) -> subprocess.Popen[bytes] | None:
        with self._log.open("ab") as log:
            try:
                process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=launch.folder, env=launch.env
                )
            except (OSError, ValueError) as error:
                log.write(f"cannot run {command[0]}: {error}\n".encode())
                return None
        in_background(self._wake_at_exit, process)
        return process

    def _wake_at_exit(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        self._wake.set()

    def _probe_while_healthy(self, process: subprocess.Popen[bytes]) -> None:
        now = time.monotonic()
        verdicts = {k: ProbeState(self.spec[k], now, passing=k == "livenessProbe") for k in self._probed_ports}
        startup, readiness, liveness = (verdicts.get(kind) for kind in _PROBES)
        if liveness and not (startup or liveness.due > now):
            liveness.due = now + self.spec["livenessProbe"]["periodSeconds"]  # the kubelet's first try is never instant
        while process.returncode is None and not self._stopping:
            started = not startup or startup.passing
            self._set(started=started, ready=started and (not readiness or readiness.passing))
            if (liveness and not liveness.passing) or (startup and not started and time.monotonic() > startup.gives_up):
                with self._log.open("a") as log:
                    print("The node stand-in stops this container: its startup or liveness probe failed.", file=log)
                return
            current = {kind: verdict for kind, verdict in verdicts.items() if (verdict is startup) != started}
            self._sleep_until(min((verdict.due for verdict in current.values()), default=math.inf))
            for kind, verdict in current.items():
                if verdict.due <= time.monotonic():
                    success = succeeds(self.spec[kind], self._probed_ports[kind], self._dial)
                    verdict.record(success, time.monotonic())

    def _terminate(self, process: subprocess.Popen[bytes], launch: Launch) -> None:
        began = time.monotonic()

        def kill_at() -> float:
            return self._kill_at if self._stopping else began + self._grace

        def wait(least: float = 0, most: float = math.inf, done: Callable[[], object] = lambda: False) -> None:
            """Within the grace period, and while the program runs."""
            while process.returncode is None and not done():
                if time.monotonic() >= (end := max(least, min(most, kill_at()))):
                    return
                self._sleep_until(end)

        hook = None
        if program := launch.program(process.pid):
            hook = self._run_pre_stop(launch, program, wait)
            if process.returncode is None:
                if terminate(program, as_pid_1=self._is_pid_1):
                    wait(least=time.monotonic() + _LEAST_GRACE_SECONDS)
                else:
                    wait(most=self._needed_until)
        for left in process, hook:
            if left and left.returncode is None:
                kill_tree(left.pid)

    def _run_pre_stop(self, launch: Launch, program: int, wait: Callable[..., None]) -> subprocess.Popen[bytes] | None:
        """Returns the hook's process, which may outlast the grace period."""
        began, hook = time.monotonic(), dig(self.spec, "lifecycle", "preStop", default={})
        title = f"the preStop hook of {self.spec['name']}"
        if "sleep" in hook:
            wait(most=began + hook["sleep"]["seconds"])
        elif "httpGet" in hook:
            try:
                port = local_port(hook, self.spec, self._ports)
            except NotRunnable:
                port = 0
            if not port or hook["httpGet"].get("host"):
                self._warn(NOT_RUN_BY_STAND_IN, f"{title} calls no port that it declares; use --provider kind")
                return None
            called = ThreadPoolExecutor(1).submit(succeeds, hook | {"timeoutSeconds": self._grace}, port, self._dial)
            called.add_done_callback(lambda _: self._wake.set())
            wait(done=called.done)
            if called.done() and not called.result():
                self._warn(FAILED_HOOK, f"{title} got no good answer")
        elif launch.pre_stop:
            command = self._spawn(launch.pre_stop(program), launch)
            wait(done=lambda: not command or command.returncode is not None)
            code = command.returncode if command else _COULD_NOT_START
            if code and code > 0:  # less means that it was killed with its container
                # The image may have what it lacked here. That decides the verdict only while calls are still routed.
                reason = NOT_RUN_BY_STAND_IN if time.monotonic() < began + ENDPOINT_LAG_SECONDS else FAILED_HOOK
                advice = "if it needs the image, name its command under `programs`, or use --provider kind"
                self._warn(reason, f"{title} ended with code {code}; {advice}")
            return command
        elif hook:
            self._warn(FAILED_HOOK, f"{title} is of a kind that no kubelet runs")
        return None

    def _back_off(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._stopping and time.monotonic() < end:
            self._sleep_until(end)

    def _sleep_until(self, moment: float) -> None:
        """Or until the process ends or is told to stop."""
        self._wake.wait(min(moment - time.monotonic(), 60))
        self._wake.clear()

    def _set(self, **changes: Any) -> None:
        if (state := replace(self.state, **changes)) != self.state:
            self.state = state
            self._on_change()


def _terminated(code: int, began: str) -> Json:
    reason = "Error" if code else "Completed"
    return {"terminated": {"exitCode": code, "reason": reason, "startedAt": began, "finishedAt": timestamp()}}
