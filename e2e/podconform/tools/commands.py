"""Running an outside command."""

import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from podconform.common.errors import CannotTell
from podconform.common.redaction import redact
from podconform.common.timeouts import Timeout
from podconform.common.waiting import CHECK_SECONDS, check_meanwhile, scaled, waiting_for


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        return telling_line(self.stderr) or telling_line(self.stdout) or f"exit code {self.code}"


def telling_line(output: str) -> str:
    """The one line most likely to say what went wrong."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if line.lower().startswith(("error", "panic:"))]
    return (errors[:1] or lines[-1:] or [""])[0]


def run(
    command: Sequence[str | Path],
    *,
    timeout: float = Timeout.COMMAND,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    check: bool = True,
    group: int | None = None,
    title: str = "",
) -> Finished:
    """Run to the end. A missing program, a time-out and, with `check`, a failure raise CannotTell.

    `env` is the whole environment. `group` is a `Reaper.group`, for a command that must not outlive us. `title`
    names the work in messages, where the command's first words would name only a shell or an interpreter.
    """
    words = [str(word) for word in command]
    title = title or " ".join([Path(words[0]).name, *(word for word in words[1:2] if not word.startswith("-"))])
    pipe = subprocess.PIPE
    try:
        with tempfile.TemporaryFile() as given:  # after a time-out, `communicate` would not go on writing to a pipe
            given.write(stdin.encode())
            given.seek(0)
            process = subprocess.Popen(words, stdin=given, stdout=pipe, stderr=pipe, env=env, process_group=group)
    except OSError as error:
        raise CannotTell(f"cannot run {words[0]}: {error.strerror}") from None
    with process, waiting_for(title):
        try:
            stdout, stderr = _outputs(process, scaled(timeout))
        except subprocess.TimeoutExpired as late:
            message = f"{title} did not finish in {scaled(timeout):g} s; --timeout-scale gives it longer"
            raise CannotTell(message, _transcript(words, late.stdout, late.stderr)) from None
        finally:
            if process.returncode is None:
                kill_tree(process.pid)
    finished = Finished(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
    if check and finished.code:
        raise CannotTell(f"{title} failed: {finished.complaint}", _transcript(words, stdout, stderr))
    return finished


def _outputs(process: subprocess.Popen[bytes], seconds: float) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return process.communicate(timeout=min(CHECK_SECONDS, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            if time.monotonic() >= deadline:
                raise
        check_meanwhile()


def kill_tree(pid: int) -> None:
    """Kill a child of ours and whatever it started."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                process.kill()


def _transcript(words: list[str], *outputs: bytes | None) -> str:
    tails = [redact(output[-14_000:].decode(errors="replace"))[-4000:].strip() for output in outputs if output]
    return "\n".join([f"$ {shlex.join(words)}", *tails])
