"""A measured figure against its target, and the CPU time that most figures rest on."""

import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import psutil

# The command's own process: an API server that it starts is larger, whatever the input.
_MEASURE = """
import atexit, resource, runpy, sys
unit = 2**20 if sys.platform == "darwin" else 2**10
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit))
runpy.run_module("podconform")
"""
# A child's peak starts at its parent's size, so a small process in between starts the command.
_BETWEEN = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))"


class Figure(NamedTuple):
    name: str
    value: float
    at_most: float
    detail: str

    @property
    def met(self) -> bool:
        return self.value <= self.at_most

    def __str__(self) -> str:
        verdict = "met" if self.met else "MISSED"
        return f"{self.name:<50} {self.value:>7.2f}  target <= {self.at_most:<4g} {verdict:<7} {self.detail}"


def peak_of(*arguments: str) -> tuple[float, int]:
    """The peak MiB of a `podconform` command, and its exit code."""
    done = subprocess.run([sys.executable, "-c", _BETWEEN, "-c", _MEASURE, *arguments], capture_output=True, text=True)
    return float(done.stdout.split()[-1]), done.returncode


def cpu_seconds(pid: int) -> float:
    """A process's own CPU time, which other load on the machine changes little."""
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system)


def cpu_per_call(pid: int, call: Callable[[], object], count: int) -> float:
    before = cpu_seconds(pid)
    for _ in range(count):
        call()
    return (cpu_seconds(pid) - before) / count
