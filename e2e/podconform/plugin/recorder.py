"""Gathers every version's outcomes into one report, in the controlling process."""

import io
import json
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console

from podconform.cluster.base import Capability
from podconform.common.catalogue import catalogue, names_of
from podconform.common.errors import NotRunCause
from podconform.common.mutators import Mutator, summed
from podconform.common.objects import Json
from podconform.plugin.collection import COLLECTED, WORKER_OUTPUT, Collected
from podconform.plugin.plan import Plan
from podconform.reporting.files import write_reports
from podconform.reporting.identity import identify
from podconform.reporting.report import CheckResult, Outcome, Report, Run
from podconform.reporting.stored import read_mutations
from podconform.reporting.terminal import print_summary
from podconform.reporting.verdict import exit_code, was_lost

# The attributes of a pytest report that carry a check's result, and facts about its run.
RESULT = "podconform_result"
RUN = "podconform_run"
_VERSION_IN_NODE_ID = re.compile(r"::\w+\[([\d.]+)")


class Recorder:
    """Every check of the catalogue starts as not run, so nothing that goes missing can look like a pass."""

    def __init__(self, plan: Plan, config: pytest.Config) -> None:
        self._out, self._hook = plan.out, config.hook
        real_nodes = Capability.KUBELET in plan.capabilities
        self._runs = {str(v): Run(f"v{v}", plan.provider.provider, real_nodes=real_nodes) for v in plan.versions}
        self._report = Report(identify(plan.target), installed_version("podconform"), list(self._runs.values()))
        self._collected: Collected | None = None
        self._announced = False
        self._waivers = plan.target.waivers
        self._has_own_checks = bool(plan.target.checks)
        self._results: dict[tuple[str, str], CheckResult] = {}
        self._ledgers: dict[str, dict[str, list[Json]]] = {version: {} for version in self._runs}  # one for each lane
        self._progress: list[str] = []

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._collected = session.config.stash.get(COLLECTED, None)
        self._announce(len(session.items))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._announce(len(ids))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._collected = self._collected or getattr(node, "workeroutput", {}).get(WORKER_OUTPUT)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:  # a file that skips itself would vanish from the report
            text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            cause = " ".join(re.findall(r"^E +(.*)", text, re.MULTILINE)) or text
            self._fail_set_up(f"cannot load {Path(report.nodeid).name or 'the checks'}: {cause}")

    def pytest_internalerror(self, excrepr: object) -> None:
        self._fail_set_up(f"pytest failed: {excrepr}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        facts: dict[str, Any] | None = getattr(report, RUN, None)
        if facts is None:  # xdist's own report of a worker that died
            self._runs[_VERSION_IN_NODE_ID.findall(report.nodeid)[0]].error = report.longreprtext
            return
        run = self._runs[facts["version"]]
        # Several lanes may report on one version. One that has only begun knows the minor version alone.
        run.kubernetes = max(run.kubernetes, facts.get("kubernetes", ""), key=len)
        run.tools = run.tools | facts.get("tools", {})
        run.simulated = list(dict.fromkeys([*run.simulated, *facts.get("simulated", [])]))
        run.warnings = list(dict.fromkeys([*run.warnings, *facts.get("warnings", [])]))
        run.error = run.error or facts.get("error", "")
        if "mutations" in facts:
            run.mutations = run.mutations or read_mutations(json.loads(facts.pop("mutations")))
        self._ledgers[facts["version"]] |= facts.get("ledgers", {})
        if data := getattr(report, RESULT, None):
            cause = data["cause"] and NotRunCause(data["cause"])
            result = CheckResult(**data | {"outcome": Outcome(data["outcome"]), "cause": cause})
            result.seconds = round(report.duration, 2)
            if cause == NotRunCause.SETUP_FAILED:
                result.evidence = {} if run.error == result.message else result.evidence  # once is enough
                run.error = run.error or result.message
            earlier = self._results.get((facts["version"], facts["id"]))
            if earlier and _gravity(earlier) > _gravity(result):
                return  # a subtest's outcome, which the check's own must not hide
            self._results[facts["version"], facts["id"]] = result
            self._hook.pytest_podconform_checked(version=facts["version"], result=result)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        try:
            yield  # after Ctrl-C, this is where clusters stop
        finally:
            for version, run in self._runs.items():
                run.checks = self._checks_of(version)
                run.mutators = summed(Mutator(**line) for lane in self._ledgers[version].values() for line in lane)
            for run in self._runs.values():
                run.warnings = [*run.warnings, *unneeded(self._waivers, self._report.results)]
            if self._has_own_checks and not self._collected:
                self._fail_set_up("the run ended before your own checks were listed")
            write_reports(self._report, self._out)
            session.exitstatus = exit_code(self._report)
            self._hook.pytest_podconform_finished(report=self._report)

    def pytest_podconform_progress(self, version: str, message: str) -> None:
        self._progress.append(f"[{version}] {message}")  # plain pytest shows it at the end, for the sake of --keep

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        text = io.StringIO()
        print_summary(self._report, Console(file=text))
        terminalreporter.write_line("\n".join([*self._progress, text.getvalue()]))

    def _announce(self, count: int) -> None:
        if not self._announced:  # each worker collects the same
            self._announced = True
            self._hook.pytest_podconform_selected(count=count)

    def _checks_of(self, version: str) -> list[CheckResult]:
        requirements = {check.id: check.requirement for check in catalogue()}
        requirements |= self._collected["requirements"] if self._collected else {}
        requirements |= {check: requirements.get(check, "") for _, check in self._results}
        return [replace(self._result(version, check), requirement=text) for check, text in requirements.items()]

    def _result(self, version: str, check: str) -> CheckResult:
        if result := self._results.get((version, check)):
            return result
        deselected = self._collected and (version, check) not in self._collected["selected"]
        cause = NotRunCause.DESELECTED if deselected else NotRunCause.INTERRUPTED
        return CheckResult(check, check.partition("/")[0], Outcome.NOT_RUN, message=str(cause), cause=cause)

    def _fail_set_up(self, error: str) -> None:
        for run in self._runs.values():
            run.error = run.error or error


def _gravity(result: CheckResult) -> tuple[bool, ...]:
    outcome = result.outcome
    return result.fails_the_run, was_lost(result), outcome == Outcome.FAILED, result.waivable, outcome != Outcome.PASSED


def unneeded(waivers: Iterable[str], results: Sequence[CheckResult]) -> Iterator[str]:
    """A warning for each waiver whose check gave an answer, and needed it on no version."""
    for name in waivers:
        named = [check for check in results if name in names_of(check.id)]
        answers = {check.outcome for check in named} - {Outcome.NOT_RUN}
        if answers and not any(check.waivable for check in named):
            why = "passed; remove it from `waivers`" if Outcome.PASSED in answers else "is unsupported here"
            yield f"the waiver of {name} was not needed: the check {why}"
