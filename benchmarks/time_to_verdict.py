"""How long a user waits for a verdict, against the time that a bare control plane takes to start and stop."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from podconform.cluster.embedded.control_plane import ControlPlane
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.tools.cache import tool

CORE_GROUPS = "image-volumes or native-sidecars or linstor-scheduling or cert-rotation or selector-isolation"


def core_run(out: Path) -> list[str]:
    return ["-m", "podconform", "run", "--provider=embedded", f"--out={out}", "-k", CORE_GROUPS]


_SIX = [f"1.{minor}" for minor in range(29, 35)]


def measure(folder: Path) -> Iterator[Figure]:
    python = statistics.median(seconds_to_pass("-c", "pass") for _ in range(5))
    for command in ("--help", "list"):
        seconds = statistics.median(seconds_to_pass("-m", "podconform", command) for _ in range(5))
        detail = f"{seconds * 1000:.0f} ms / {python * 1000:.0f} ms"
        yield Figure(f"podconform {command} / an empty Python program", seconds / python, 10, detail)

    for version in _SIX:  # downloads are not what is measured
        tool("kube-apiserver", version)
    tool("helm")
    floor = statistics.median(_floor() for _ in range(3))
    one = _verdict(DEFAULT_VERSION, folder)
    yield Figure("five core groups / a bare control plane", one / floor, 8, f"{one:.1f} s / {floor:.1f} s")
    alone, every = _verdict(DEFAULT_VERSION, folder, "--jobs=1"), _verdict(",".join(_SIX), folder)
    yield Figure("six versions / one, on one control plane", every / alone, 4.5, f"{every:.1f} s / {alone:.1f} s")


def _floor() -> float:
    started = time.monotonic()
    plane = ControlPlane(select_versions(DEFAULT_VERSION, "embedded")[0])
    try:
        plane.start()
    finally:
        plane.stop()
    return time.monotonic() - started


def _verdict(versions: str, out: Path, *flags: str) -> float:
    return seconds_to_pass(*core_run(out), f"--k8s={versions}", *flags)


def seconds_to_pass(*arguments: str, code: int = 0) -> float:
    started = time.monotonic()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode != code:
        sys.exit(
            f"{' '.join(arguments)} did not exit with {code}, so its time means nothing:\n{done.stdout}{done.stderr}"
        )
    return time.monotonic() - started
