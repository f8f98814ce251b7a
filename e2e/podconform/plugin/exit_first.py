"""Makes `-x` stop every xdist worker. xdist lets the others finish all that they were given, which is their share."""

import tempfile
from pathlib import Path
from typing import Any

import pytest

_KEY = "podconform_stop_file"


class StopTogether:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._stop_file: str | None = getattr(config, "workerinput", {}).get(_KEY)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if not self._stop_file:
            folder = tempfile.TemporaryDirectory(prefix="podconform-")
            self._config.add_cleanup(folder.cleanup)
            self._stop_file = str(Path(folder.name, "stop"))
        node.workerinput[_KEY] = self._stop_file

    def pytest_runtest_logreport(self) -> None:
        """Before a check's teardown, so that pytest stops the cluster there and a failure of that is reported."""
        if not self._stop_file:
            return
        if self._session.shouldfail:
            Path(self._stop_file).touch()
        elif Path(self._stop_file).exists():
            self._session.shouldstop = "a check failed on another worker"
