"""Gathers every version's outcomes into one report, in the controlling process."""

import io
import re
from collections.abc import Generator, Iterable
from dataclasses import replace
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console

from podconform.cluster.base import Capability
from podconform.core.catalogue import catalogue, check_id
from podconform.core.report import CheckResult, NotRunCause, Outcome, Report, Run
from podconform.core.verdict import exit_code
from podconform.harness.identity import identify
from podconform.plugin.plan import Plan
from podconform.reporting.files import write_reports
from podconform.reporting.terminal import print_summary

# The attributes of a pytest report that carry a check's result, and facts about its run.
RESULT = "podconform_result"
RUN = "podconform_run"
_NODE_ID = re.compile(r"(?P<file>.*)::(?P<function>\w+)\[(?P<version>[\d.]+)\]")


class Recorder:
    """Every check of the catalogue starts as not run, so nothing that goes missing can look like a pass."""

    def __init__(self, plan: Plan, config: pytest.Config) -> None:
        self._out, self._hook = plan.out, config.hook
        real_nodes = Capability.KUBELET in plan.capabilities
        self._runs = {str(v): Run(f"v{v}", plan.provider.provider, real_nodes=real_nodes) for v in plan.versions}
        self._report = Report(identify(plan.target), installed_version("podconform"), list(self._runs.values()))
        self._selected: set[tuple[str, str]] | None = None
        self._results: dict[tuple[str, str], CheckResult] = {}
        self._progress: list[str] = []

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._select(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._select(ids)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._spoil_all(f"cannot load the checks: {report.longreprtext}")

    def pytest_internalerror(self, excrepr: object) -> None:
        self._spoil_all(f"pytest failed: {excrepr}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        facts: dict[str, Any] | None = getattr(report, RUN, None)
        if facts is None:  # xdist's own report of a worker that died
            self._runs[_key_of(report.nodeid)[0]].error = report.longreprtext
            return
        run = self._runs[facts["version"]]
        for key in ("kubernetes", "tools", "simulated"):
            setattr(run, key, facts.get(key, getattr(run, key)))
        run.error = run.error or facts.get("error", "")
        if data := getattr(report, RESULT, None):
            cause = data["cause"] and NotRunCause(data["cause"])
            result = CheckResult(**data | {"outcome": Outcome(data["outcome"]), "cause": cause})
            result.seconds = round(report.duration, 2)
            if cause == NotRunCause.SETUP_FAILED:
                result.evidence = {} if run.error == result.message else result.evidence  # once is enough
                run.error = run.error or result.message
            self._results[facts["version"], result.id] = result
            self._hook.pytest_podconform_checked(version=facts["version"], result=result)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        try:
            yield  # after Ctrl-C, this is where clusters stop
        finally:
            for version, run in self._runs.items():
                run.checks = [
                    replace(self._result(version, check.id, check.group), requirement=check.requirement)
                    for check in catalogue()
                ]
            write_reports(self._report, self._out)
            session.exitstatus = exit_code(self._report)
            self._hook.pytest_podconform_finished(report=self._report)

    def pytest_podconform_progress(self, version: str, message: str) -> None:
        self._progress.append(f"[{version}] {message}")  # plain pytest shows it at the end, for the sake of --keep

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        text = io.StringIO()
        print_summary(self._report, Console(file=text))
        terminalreporter.write_line("\n".join([*self._progress, text.getvalue()]))

    def _select(self, node_ids: Iterable[str]) -> None:
        if self._selected is None:  # each worker collects the same
            self._selected = set(map(_key_of, node_ids))
            self._hook.pytest_podconform_selected(count=len(self._selected))

    def _result(self, version: str, check: str, group: str) -> CheckResult:
        if result := self._results.get((version, check)):
            return result
        deselected = self._selected is not None and (version, check) not in self._selected
        cause = NotRunCause.DESELECTED if deselected else NotRunCause.INTERRUPTED
        return CheckResult(check, group, Outcome.NOT_RUN, message=str(cause), cause=cause)

    def _spoil_all(self, error: str) -> None:
        for run in self._runs.values():
            run.error = run.error or error


def _key_of(node_id: str) -> tuple[str, str]:
    match = _NODE_ID.match(node_id)
    assert match, node_id
    return match["version"], check_id(Path(match["file"]), match["function"])
