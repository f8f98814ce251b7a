"""Shares a run among xdist's workers: which checks each gets, their progress, and `-x`.

A check that disturbs the release mostly waits: for pods to start, to drain and to go. Such checks cannot share a
cluster, whose metrics prove each call for a whole webhook. On control planes of their own, their waits overlap.
"""

import json
import os
import tempfile
import threading
from collections.abc import Collection, Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from podconform.target.model import Target

_LANE_OF_GROUP = {
    "selector-isolation": "release",
    "cert-rotation": "release",
    "upgrade": "upgrades",
    "availability": "outages",
}
# Roughly, for linstor-scheduler. Only their proportions matter.
_SECONDS = {"outages": 85, "earlier-charts": 75, "upgrades": 65, "pods": 30, "release": 25}
_MOST_PLANES = 4  # with more, the longest lane would still end last
_WORTH_ANOTHER_START = 20  # checks

_STOP_KEY = "podconform_stop_file"

_PROGRESS_KEY = "podconform_progress"


def lane_of(check_id: str, target: Target) -> str:
    """A user's own checks stay together, in their order."""
    if check_id == "upgrade/from-earlier-charts" and target.upgrade_from:
        return "earlier-charts"
    return _LANE_OF_GROUP.get(check_id.partition("/")[0], "pods")


def count_planes(check_ids: Collection[str], target: Target) -> int:
    """How many control planes these checks can use."""
    if len(check_ids) < _WORTH_ANOTHER_START:
        return 1
    return min(_MOST_PLANES, len({lane_of(check_id, target) for check_id in check_ids}))


def assign_planes(check_ids: Collection[str], target: Target, planes: int) -> dict[str, int]:
    """Each check's control plane. The longest lane that is left goes to the plane with the least work."""
    lanes = {check_id: lane_of(check_id, target) for check_id in check_ids}
    work, plane_of = [0] * planes, {}
    for lane in sorted(set(lanes.values()), key=_SECONDS.__getitem__, reverse=True):
        plane_of[lane] = work.index(min(work))
        work[plane_of[lane]] += _SECONDS[lane]
    return {check_id: plane_of[lane] for check_id, lane in lanes.items()}


class StopTogether:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._stop_file: str | None = getattr(config, "workerinput", {}).get(_STOP_KEY)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if not self._stop_file:
            folder = tempfile.TemporaryDirectory(prefix="podconform-")
            self._config.add_cleanup(folder.cleanup)
            self._stop_file = str(Path(folder.name, "stop"))
        node.workerinput[_STOP_KEY] = self._stop_file

    def pytest_runtest_logreport(self) -> None:
        """Before a check's teardown, so that pytest stops the cluster there and a failure of that is reported."""
        if not self._stop_file:
            return
        if self._session.shouldfail:
            Path(self._stop_file).touch()
        elif Path(self._stop_file).exists():
            self._session.shouldstop = "a check failed on another worker"


class Relay:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._to_controller: str | None = getattr(config, "workerinput", {}).get(_PROGRESS_KEY)
        self._pipe: Path | None = None

    def pytest_podconform_progress(self, version: str, message: str) -> None:
        if self._to_controller:
            with suppress(OSError):  # the controller is gone
                pipe = os.open(self._to_controller, os.O_WRONLY | os.O_NONBLOCK)
                with os.fdopen(pipe, "w") as file:
                    file.write(json.dumps({"version": version, "message": message}) + "\n")

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if not self._pipe:
            self._pipe = Path(tempfile.mkdtemp(prefix="podconform-"), "progress")
            os.mkfifo(self._pipe)
            # Open for writing too, so that it does not end between two messages.
            self._reader = threading.Thread(target=self._forward, args=[os.open(self._pipe, os.O_RDWR)], daemon=True)
            self._reader.start()
        node.workerinput[_PROGRESS_KEY] = str(self._pipe)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        try:
            yield
        finally:
            if self._pipe:
                self._pipe.write_text("null\n")
                self._reader.join()
                self._pipe.unlink()
                self._pipe.parent.rmdir()

    def _forward(self, descriptor: int) -> None:
        with os.fdopen(descriptor) as lines:
            while event := json.loads(lines.readline()):
                self._config.hook.pytest_podconform_progress(**event)
