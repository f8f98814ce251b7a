"""Runs the suite's checks for `probe --k8s`: all that need no chart, on an API server with nothing else."""

import shlex
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import pytest

from podconform.checks.probe.endpoint import Endpoint
from podconform.checks.probe.environment import ProbeEnvironment
from podconform.checks.probe.registered import RegisteredEnvironment
from podconform.cluster.base import Capability
from podconform.common.errors import CannotTell, Inconclusive, NotRun, NotRunCause
from podconform.common.versions import GATES, Version
from podconform.deploy.environment import Environment
from podconform.plugin.needs import Need, Trait
from podconform.plugin.plan import PLAN, Plan
from podconform.plugin.recorder import RUN


@dataclass(frozen=True, kw_only=True)
class ProbePlan(Plan):
    prepared: RegisteredEnvironment

    def environment(self, version: Version, progress: Callable[[str], None]) -> Environment:
        return self.prepared

    def ensure_met(self, needs: Sequence[Need], version: Version) -> None:
        if set(needs) - {*GATES, Capability.DISPOSABLE, Trait.CONFIGURED, Trait.WEBHOOK}:
            raise NotRun.no_chart()
        if Trait.CONFIGURED in needs and not self.prepared.registration.file:
            raise NotRun("needs --configuration", NotRunCause.PROVIDER)
        super().ensure_met(needs, version)

    def command_to_repeat(self, version: Version, check_id: str) -> str:
        return shlex.join(["podconform", "probe", *self.flags, "--k8s", str(version), "-k", check_id.partition("[")[0]])


class ProbePlugin:
    def __init__(self, plan: ProbePlan) -> None:
        self._plan = plan

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        config.stash[PLAN] = self._plan


class EndpointPlugin:
    """For a webhook, which the probe's own checks also call directly."""

    def __init__(self, environment: ProbeEnvironment) -> None:
        self._environment, self._endpoint = environment, environment.endpoint

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        """A port-forward that breaks is no fault of the webhook."""
        lost = self._environment.lost_calls
        lost.clear()
        try:
            yield
        finally:
            if lost:
                raise Inconclusive(lost[0])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """No API server counts the probe's own calls."""
        report = yield
        if probe := vars(self._environment.endpoint).get("probed"):
            lines = list(map(asdict, probe.findings.mutators.values()))
            getattr(report, RUN).setdefault("ledgers", {})["direct"] = lines
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """The direct calls come first, while the API server is still starting, unless they need it."""
        if self._endpoint.registration.conditional_hooks:
            return
        if any("endpoint" in getattr(item, "fixturenames", ()) for item in session.items):
            with suppress(CannotTell):  # the checks meet it again, and report it
                _ = self._endpoint.probed

    @pytest.fixture
    def endpoint(self, request: pytest.FixtureRequest) -> Endpoint:
        if self._endpoint.registration.conditional_hooks:
            request.getfixturevalue("started_environment")  # the API server evaluates them
        return self._environment.endpoint
