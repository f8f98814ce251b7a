"""The pytest glue. Load it with `-p podconform.plugin`."""

import os
import shlex
from contextlib import suppress
from typing import Any

from podconform.common.catalogue import EXTENSIONS
from podconform.common.errors import CannotTell
from podconform.reporting.stale import remove_reports_named_in

pytest_plugins = [
    f"podconform.plugin.{name}" for name in ("collection", "selection", "session", "fixtures", "proof", "outcomes")
]
pytest_plugins += [bundled.plugin for bundled in EXTENSIONS]

_RUNS_NOTHING = {"-h", "--help", "-V", "--version", "--co", "--collect-only", "--collectonly", "--markers"}


def pytest_addoption(pluginmanager: Any) -> None:
    """The only hook that pytest calls before it rejects a command line, so the last reports are removed here."""
    config = pluginmanager.get_plugin("pytestconfig")
    arguments = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
    arguments += config.invocation_params.args
    if _RUNS_NOTHING.isdisjoint(arguments) and "PYTEST_XDIST_WORKER" not in os.environ:
        with suppress(CannotTell):  # `pytest_configure` tries again, and reports it
            remove_reports_named_in(arguments)
