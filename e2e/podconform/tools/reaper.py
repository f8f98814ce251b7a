"""A watchdog that cleans up after us, even when we are killed with SIGKILL.

It is this file run as a script, so it imports only the standard library. It waits on a pipe that only we hold.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path


class Reaper:
    """On `reap`, or when this process ends: kill the process group `group`, run `command`, remove `folder`.

    Start a process with `process_group=reaper.group` to put it under guard.
    """

    def __init__(
        self, *, folder: Path | None = None, command: Sequence[str | Path] = (), env: Mapping[str, str] | None = None
    ) -> None:
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        # A group can be joined only while it has a member, and the watchdog must stand outside to survive the kill.
        holder = [sys.executable, "-IS", "-c", "import os; os.read(0, 1)"]
        self._holder = subprocess.Popen(holder, stdin=pipe, stdout=quiet, stderr=quiet, process_group=0)
        self.group = self._holder.pid
        watchdog = [sys.executable, "-IS", __file__, str(self.group), str(folder or ""), *map(str, command)]
        self._watchdog = subprocess.Popen(
            watchdog, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=env, start_new_session=True
        )

    def reap(self, timeout: float | None = None) -> str | None:
        """Clean up now. Returns what went wrong, if anything did. A second call does nothing."""
        return self._end(b"", timeout)

    def disarm(self) -> None:
        """Leave everything as it is, now and when this process ends."""
        self._end(b"disarm", None)

    def _end(self, word: bytes, timeout: float | None) -> str | None:
        if self._holder.returncode is not None:
            return None
        try:
            output, _ = self._watchdog.communicate(word, timeout)
        except subprocess.TimeoutExpired:
            return "the clean-up is still running"
        finally:
            self._holder.communicate()
        if self._watchdog.returncode:
            return output.decode(errors="replace").strip() or f"exit code {self._watchdog.returncode}"
        return None


def _watch(group: str, folder: str, *command: str) -> str | None:
    if sys.stdin.buffer.read():
        return None
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
        os.killpg(int(group), signal.SIGKILL)
    problem = _run(command) if command else None
    return (_remove(Path(folder)) if folder else None) or problem


def _run(command: Sequence[str]) -> str | None:
    # The output is held here: once our parent is gone, a write to its pipe would kill the command.
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        return f"cannot run {command[0]}: {error.strerror}"
    return (done.stdout.decode(errors="replace") or f"exit code {done.returncode}") if done.returncode else None


def _remove(folder: Path) -> str | None:
    for _ in range(50):  # a killed process may still finish a write
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return None
        time.sleep(0.05)
    return f"cannot remove {folder}"


if __name__ == "__main__":
    sys.exit(_watch(*sys.argv[1:]))
