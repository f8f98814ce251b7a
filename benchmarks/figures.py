"""A measured figure against its target, and the CPU time that most figures rest on."""

import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import psutil

# A child's peak starts at its parent's size, so a small process in between starts the command.
_MEASURE = """
import resource, subprocess, sys
done = subprocess.run([sys.executable, "-m", "podconform", *sys.argv[1:]], capture_output=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak / (2**20 if sys.platform == "darwin" else 2**10), done.returncode)
"""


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
    peak, code = subprocess.check_output([sys.executable, "-c", _MEASURE, *arguments], text=True).split()
    return float(peak), int(code)


def cpu_seconds(pid: int) -> float:
    """A process's own CPU time, which other load on the machine changes little."""
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system)


def cpu_per_call(pid: int, call: Callable[[], object], count: int) -> float:
    before = cpu_seconds(pid)
    for _ in range(count):
        call()
    return (cpu_seconds(pid) - before) / count
