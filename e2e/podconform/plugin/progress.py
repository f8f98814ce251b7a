"""Carries progress from xdist's workers to the controlling process, as xdist itself carries only reports."""

import json
import os
import tempfile
import threading
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

_KEY = "podconform_progress"


class Relay:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._to_controller: str | None = getattr(config, "workerinput", {}).get(_KEY)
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
        node.workerinput[_KEY] = str(self._pipe)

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
