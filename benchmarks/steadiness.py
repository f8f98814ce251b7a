"""Whether outcomes stay the same on a busy machine, and beside another run."""

import json
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.time_to_verdict import core_run

RUNS = 10
_BUSY_FOR_AN_HOUR = "import time\nend = time.monotonic() + 3600\nwhile time.monotonic() < end: pass"


def measure(folder: Path) -> Iterator[Figure]:
    with subprocess.Popen([sys.executable, "-c", _BUSY_FOR_AN_HOUR]) as busy:
        try:
            problems = [_problem(folder / f"busy-{number}") for number in range(RUNS)]
        finally:
            busy.kill()
    yield _figure(f"Runs that did not pass, of {RUNS} with one core busy", problems)

    with ThreadPoolExecutor() as pool:
        problems = list(pool.map(_problem, [folder / "one", folder / "other"]))
    yield _figure("Runs that did not pass, of 2 at once", problems)


def _problem(out: Path) -> str:
    done = subprocess.run([sys.executable, *core_run(out)], capture_output=True, text=True)
    if not done.returncode:
        return ""
    [run] = json.loads((out / "conformance.json").read_text())["runs"]
    failures = [f"{check['id']}: {check['message']}" for check in run["checks"] if check["outcome"] == "failed"]
    return "; ".join(failures) or run["error"] or f"exit code {done.returncode}"


def _figure(name: str, problems: list[str]) -> Figure:
    found = list(filter(None, problems))
    return Figure(name, len(found), 0, "\n".join(found))
