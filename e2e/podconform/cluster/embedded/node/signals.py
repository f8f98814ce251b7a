"""SIGTERM as a container's program gets it: PID 1 ignores a signal that it has no handler for."""

import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil


def terminate(pid: int, *, as_pid_1: bool) -> bool:
    """Returns whether the program may act on it."""
    with suppress(OSError, psutil.NoSuchProcess):
        heard = not as_pid_1 or _takes_sigterm(pid)
        # Where it really is PID 1, the kernel decides.
        if heard or re.search(r"^NSpid:.*\s1$", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE):
            psutil.Process(pid).terminate()
        return heard or _takes_sigterm(pid)
    return True


def _takes_sigterm(pid: int) -> bool:
    """By a handler, a signalfd or `sigwait`. While a thread is in `sigwait`, its masks do not show the signal."""
    masks = re.findall(r"^(?:SigCgt|SigBlk|ShdPnd):\s(\w+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    if any(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in masks):
        return True
    return "sigtimedwait" in Path(f"/proc/{pid}/wchan").read_text()
