"""Options, and the plugins that a run needs."""

import allure_commons
import pytest

from podconform.common.errors import CannotTell
from podconform.common.waiting import set_timeout_scale
from podconform.plugin import allure_results
from podconform.plugin.collection import add_own_checks
from podconform.plugin.options import RUN_OPTIONS, Once
from podconform.plugin.plan import PLAN, make_plan
from podconform.plugin.recorder import Recorder
from podconform.plugin.workers import Relay, StopTogether
from podconform.reporting.files import ALLURE_FOLDER, clear_reports
from podconform.reporting.report import CheckResult, Report


class _Hooks:
    """Through these a display follows a run. All reach the controlling process."""

    def pytest_podconform_selected(self, count: int) -> None:
        """This many checks will run, over all versions."""

    def pytest_podconform_progress(self, version: str, message: str) -> None:
        """A download, a cluster or an install has moved on."""

    def pytest_podconform_checked(self, version: str, result: CheckResult) -> None:
        """A check has its outcome."""

    def pytest_podconform_finished(self, report: Report) -> None:
        """The reports are written."""


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(_Hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("podconform")
    for flag, settings in RUN_OPTIONS.items():
        group.addoption(flag, **{"action": Once} | settings)


@pytest.hookimpl(tryfirst=True)  # before Allure reads its options
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "requires(*needs): what a check needs of the version, the subject and the provider"
    )
    config.addinivalue_line("markers", "runs_after(id): the check that this one follows")
    # Each of these would be a pass, or a lost check, with only a warning.
    for warning in ("PytestReturnNotNoneWarning", "PytestCollectionWarning"):
        config.addinivalue_line("filterwarnings", f"error::pytest.{warning}")
    if config.option.help:
        return
    is_worker = hasattr(config, "workerinput")
    set_timeout_scale(config.option.timeout_scale)
    try:
        plan = config.stash[PLAN] = config.stash.get(PLAN, None) or make_plan(config.option)
        if plan.target.checks:
            add_own_checks(config, plan.target.checks)
        if config.option.collectonly:
            return
        if not is_worker:
            clear_reports(plan.out)
            config.pluginmanager.register(Recorder(plan, config))
    except CannotTell as error:
        pytest.exit(str(error), returncode=2)
    config.pluginmanager.register(Relay(config))
    if config.option.maxfail:
        config.pluginmanager.register(StopTogether(config))
    config.option.allure_report_dir = str(plan.out / ALLURE_FOLDER)
    config.option.attach_capture = False  # captured output is not redacted
    redactor = allure_results.Redactor()
    allure_commons.plugin_manager.register(redactor)
    config.add_cleanup(lambda: allure_commons.plugin_manager.unregister(redactor))
