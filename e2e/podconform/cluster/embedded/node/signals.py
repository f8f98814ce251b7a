"""SIGTERM as a container's program gets it: PID 1 ignores a signal that it has no handler for."""

import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from podconform.common.waiting import consistently

_SETTLE_SECONDS = 0.15


def terminate(pid: int, *, as_pid_1: bool) -> bool:
    """Returns whether the program may act on it."""
    with suppress(OSError, psutil.NoSuchProcess):
        heard = not as_pid_1 or _takes_sigterm(pid)
        # Where it really is PID 1, the kernel decides.
        if heard or re.search(r"^NSpid:.*\s1$", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE):
            psutil.Process(pid).terminate()
        return heard or _shows_it_takes_sigterm(pid)
    return True


def _takes_sigterm(pid: int) -> bool:
    """On its way into or out of `sigwait`, a thread shows no sign of it. So a no must hold for a moment."""
    try:
        consistently(lambda: not _shows_it_takes_sigterm(pid), seconds=_SETTLE_SECONDS)
    except AssertionError:
        return True
    return False


def _shows_it_takes_sigterm(pid: int) -> bool:
    """By a handler, a signalfd or `sigwait`. While a thread is in `sigwait`, its masks do not show the signal."""
    masks = re.findall(r"^(?:SigCgt|SigBlk|ShdPnd):\s(\w+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    if any(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in masks):
        return True
    return "sigtimedwait" in Path(f"/proc/{pid}/wchan").read_text()
