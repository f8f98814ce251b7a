"""A whole run that finds something, against one on the correct fixture.

PODCONFORM_BENCH_TARGETS lists the target files of public webhooks, as PATH does folders. Each must fail a check.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.time_to_verdict import seconds_to_pass
from podconform.target.file import load_target
from podconform_fixtures.faults.cases import TARGETS, load_cases
from podconform_fixtures.faults.targets import target_file

# Of the faults that end in a wait.
_FAULTS = ("certificate-loaded-once", "only-the-first-mutates", "other-rules-after-upgrade", "keeps-its-webhook")
# The checks that vary the trigger, judge the whole result, or do what operators do.
_GENERAL = (
    *("fields-taken-away", "inherited-settings", "additions-are-whole", "like-containers", "named-objects-exist"),
    *("every-replica-serves", "own-namespace-labelled", "registration-is-renewed"),
)


def measure(folder: Path) -> Iterator[Figure]:
    def whole_run(target: Path, code: int) -> float:
        flags = "--provider=embedded", f"--out={folder / 'reports'}", f"--target={target}"
        return seconds_to_pass("-m", "podconform", "run", *flags, code=code)

    def against_correct(name: str, target: Path, at_most: float) -> Figure:
        seconds = whole_run(target, 1)
        return Figure(f"{name} / correct", seconds / correct, at_most, f"{seconds:.0f} s / {correct:.0f} s")

    correct = whole_run(TARGETS / "fixture-webhook.yaml", 0)
    checks = json.loads((folder / "reports/conformance.json").read_bytes())["runs"][0]["checks"]
    general = sum(check["seconds"] for check in checks if check["id"].endswith(_GENERAL))
    others = sum(check["seconds"] for check in checks) - general
    yield Figure("the eight general checks / all others", general / others, 0.2, f"{general:.0f} s / {others:.0f} s")
    for case in (case for case in load_cases() if case.name in _FAULTS):
        (folder / case.name).mkdir()
        yield against_correct(case.name, target_file(case, folder / case.name), 2)
    for file in map(Path, filter(None, os.environ.get("PODCONFORM_BENCH_TARGETS", "").split(os.pathsep))):
        yield against_correct(load_target(file).name, file, 4)
