"""Runs the suite's checks for `probe --k8s`: all that need no chart, on an API server with nothing else."""

import shlex
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass

import pytest

from podconform.checks.probe.environment import ProbeEnvironment
from podconform.checks.probe.subject import Subject
from podconform.cluster.api_server_only import no_chart
from podconform.cluster.base import Capability
from podconform.common.errors import CannotTell, Inconclusive, NotRun, NotRunCause
from podconform.common.versions import GATES, Version
from podconform.deploy.environment import Environment
from podconform.plugin.collection import id_of
from podconform.plugin.plan import PLAN, Plan

_FIXTURES_WITHOUT_A_CHART = {"admission", "configuration", "other_requests", "subject"}
_GROUPS_ABOUT_A_CHART = {"availability", "cert-rotation", "selector-isolation", "upgrade"}
_NEEDS_MET = {*GATES, Capability.DISPOSABLE}


def _needs_a_chart(item: pytest.Function) -> bool:
    needs = {need for marker in item.iter_markers("requires") for need in marker.args}
    return (
        item.get_closest_marker("needs_chart") is not None
        or id_of(item).partition("/")[0] in _GROUPS_ABOUT_A_CHART
        or _FIXTURES_WITHOUT_A_CHART.isdisjoint(item.fixturenames)
        or not needs <= _NEEDS_MET
    )


@dataclass(frozen=True, kw_only=True)
class ProbePlan(Plan):
    prepared: ProbeEnvironment

    def environment(self, version: Version, progress: Callable[[str], None]) -> Environment:
        return self.prepared

    def command_to_repeat(self, version: Version, check_id: str) -> str:
        return shlex.join(["podconform", "probe", *self.flags, "--k8s", str(version), "-k", check_id.partition("[")[0]])


class ProbePlugin:
    def __init__(self, plan: ProbePlan, subject: Subject) -> None:
        self._plan, self._subject = plan, subject

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        config.stash[PLAN] = self._plan

    @pytest.hookimpl(wrapper=True, trylast=True)  # before `requires`, whose reasons speak of a target file
    def pytest_runtest_setup(self, item: pytest.Function) -> Generator[None, None, None]:
        if _needs_a_chart(item):
            raise no_chart()
        if "configuration" in item.fixturenames and not self._subject.registration.file:
            raise NotRun("needs --configuration", NotRunCause.PROVIDER)
        yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        """A port-forward that breaks is no fault of the webhook."""
        lost = self._plan.prepared.lost_calls
        lost.clear()
        try:
            yield
        finally:
            if lost:
                raise Inconclusive(lost[0])

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """The direct calls come first, while the API server is still starting, unless they need it."""
        if self._subject.registration.conditional_hooks:
            return
        if any("subject" in getattr(item, "fixturenames", ()) for item in session.items):
            with suppress(CannotTell):  # the checks meet it again, and report it
                _ = self._subject.probed

    @pytest.fixture
    def subject(self, request: pytest.FixtureRequest) -> Subject:
        if self._subject.registration.conditional_hooks:
            request.getfixturevalue("started_environment")  # the API server evaluates them
        return self._plan.prepared.subject
