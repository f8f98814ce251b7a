"""One pod's user, network and IPC namespaces, made by bubblewrap. Their only device is loopback."""

import shutil
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from podconform.cluster.embedded.layout import LOOPBACK, SERVICE_RANGE, connected
from podconform.tools.commands import telling_line

_SO_ORIGINAL_DST = 80


class PodNamespace:
    """`listener` gets the pod's connections to Services. Raises OSError where the machine allows no namespaces."""

    def __init__(self, bwrap: str, address: str) -> None:
        self._bwrap, self._address = bwrap, address
        if not (nsenter := shutil.which("nsenter")):
            raise OSError("nsenter, of util-linux, is not installed")
        self._nsenter = nsenter
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Root of the namespace, which is the user outside it, may bind low ports and start bubblewrap again.
        options = ["--unshare-user", "--uid", "0", "--gid", "0", "--dev-bind", "/", "/"]
        options += ["--unshare-net", "--unshare-ipc", "--cap-add", "CAP_NET_ADMIN"]
        pause = [sys.executable, "-IS", str(Path(__file__).with_name("pause.py")), address, SERVICE_RANGE]
        with theirs:
            self._pause = subprocess.Popen([bwrap, *options, *pause], stdin=theirs.fileno(), stderr=subprocess.PIPE)
        try:
            pid, self.listener = self._receive()
        except OSError:
            self._channel.close()
            said = self._pause.communicate()[1].decode(errors="replace")
            raise OSError(telling_line(said) or f"{bwrap} ended with code {self._pause.returncode}") from None
        self._pid = int(pid)

    def close(self) -> None:
        with self.listener:
            self.listener.shutdown(socket.SHUT_RDWR)  # wakes the thread that accepts
        with self._lock:
            self._channel.close()
        self._pause.communicate()

    def command(self, options: list[str], program: list[str]) -> list[str]:
        """Runs a container in the pod's network, with processes of its own and these further bubblewrap options."""
        enter = [self._nsenter, f"--target={self._pid}", "--user", "--net", "--ipc", "--preserve-credentials"]
        own = ["--unshare-pid", "--unshare-uts", "--unshare-cgroup-try", "--new-session", "--die-with-parent"]
        own += ["--cap-drop", "ALL", "--cap-add", "CAP_NET_BIND_SERVICE"]
        return [*enter, self._bwrap, *own, *options, "--", *program]

    def command_beside(self, pid: int, program: list[str]) -> list[str]:
        """Runs in the container of this process, with the same rights: entering alone would give every capability."""
        enter = [self._nsenter, f"--target={pid}", "--user", "--net", "--ipc", "--preserve-credentials"]
        enter += ["--mount", "--pid", "--uts", "--root", "--wd"]
        setpriv, setsid = (shutil.which(name) or name for name in ("setpriv", "setsid"))
        rights = ["--no-new-privs", "--inh-caps=-all", "--bounding-set=-all,+net_bind_service"]
        return [*enter, setpriv, *rights, setsid, "--wait", *program]

    def dial(self, port: int, timeout: float | None = None) -> socket.socket:
        try:
            return connected(self._new_socket(), (self._address, port), timeout)
        except ConnectionRefusedError:  # a target's `programs` may keep a server to loopback, to be safe on the host
            return connected(self._new_socket(), (LOOPBACK, port), timeout)

    def _new_socket(self) -> socket.socket:
        with self._lock:
            self._channel.send(b".")
            return self._receive()[1]

    def _receive(self) -> tuple[bytes, socket.socket]:
        message, descriptors, _, _ = socket.recv_fds(self._channel, 32, 1)
        if not descriptors:
            raise ConnectionResetError("the pod's network is gone")
        return message, socket.socket(fileno=descriptors[0])


def dialled_address(client: socket.socket) -> tuple[str, int]:
    """The cluster IP and port that a connection to `listener` was meant for."""
    port, address = struct.unpack("!2xH4s8x", client.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16))
    return socket.inet_ntoa(address), port


def program_in(pid: int) -> int | None:
    """The program that this bubblewrap runs, to which it passes on no signal. None while it sets the container up."""
    with suppress(psutil.NoSuchProcess):
        outer = process = psutil.Process(pid)
        while children := process.children():
            process = min(children, key=lambda child: (child.create_time(), child.pid))
            if process.cmdline() != outer.cmdline():
                return process.pid
    return None
