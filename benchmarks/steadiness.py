"""Whether outcomes stay the same on a busy machine, and beside another run."""

import json
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.time_to_verdict import core_run, seconds_to_pass

RUNS = 10
_BUSY_FOR_AN_HOUR = "import time\nend = time.monotonic() + 3600\nwhile time.monotonic() < end: pass"


def measure(folder: Path) -> Iterator[Figure]:
    quiet = folder / "quiet"
    seconds_to_pass(*core_run(quiet))
    problem = partial(_problem, expected=_outcomes(quiet))

    with subprocess.Popen([sys.executable, "-c", _BUSY_FOR_AN_HOUR]) as busy:
        try:
            problems = [problem(folder / f"busy-{number}") for number in range(RUNS)]
        finally:
            busy.kill()
    yield _figure(f"Runs unlike a quiet one, of {RUNS} with one core busy", problems)

    with ThreadPoolExecutor() as pool:
        problems = list(pool.map(problem, [folder / "one", folder / "other"]))
    yield _figure("Runs unlike a quiet one, of 2 at once", problems)


def _problem(out: Path, expected: dict[str, str]) -> str:
    done = subprocess.run([sys.executable, *core_run(out)], capture_output=True, text=True)
    found = _outcomes(out)
    changes = [f"{check}: {found.get(check)}, not {was}" for check, was in expected.items() if found.get(check) != was]
    if done.returncode:
        changes.append(f"exit code {done.returncode}\n{done.stdout}{done.stderr}")
    return "; ".join(changes)


def _outcomes(out: Path) -> dict[str, str]:
    [run] = json.loads((out / "conformance.json").read_text())["runs"]
    return {check["id"]: check["outcome"] + (" and warned" if check["warnings"] else "") for check in run["checks"]}


def _figure(name: str, problems: list[str]) -> Figure:
    found = list(filter(None, problems))
    return Figure(name, len(found), 0, "\n".join(found))
