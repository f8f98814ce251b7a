"""The hooks through which a display follows a run. All reach the controlling process."""

from podconform.reporting.report import CheckResult, Report


def pytest_podconform_selected(count: int) -> None:
    """This many checks will run, over all versions."""


def pytest_podconform_progress(version: str, message: str) -> None:
    """A download, a cluster or an install has moved on."""


def pytest_podconform_checked(version: str, result: CheckResult) -> None:
    """A check has its outcome."""


def pytest_podconform_finished(report: Report) -> None:
    """The reports are written."""
