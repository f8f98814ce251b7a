"""What a check can ask for."""

from collections.abc import Iterator

import pytest

from podconform.cluster.api_server_only import ApiServerOnly
from podconform.common.errors import NotRun, Unsupported
from podconform.common.versions import Version
from podconform.common.waiting import announcing_waits, waiting_for
from podconform.deploy.environment import Environment
from podconform.deploy.examples import Examples
from podconform.deploy.release import Release
from podconform.deploy.sandbox import Sandbox
from podconform.deploy.subject import Subject
from podconform.engine.admission import Admission
from podconform.engine.result import Findings
from podconform.engine.set_up import set_up
from podconform.plugin.needs import Trait, needs_of
from podconform.plugin.plan import PLAN
from podconform.target.model import Target

ENVIRONMENTS = pytest.StashKey[dict[Version, Environment]]()


@pytest.fixture(scope="session", autouse=True)
def version(request: pytest.FixtureRequest) -> Version:
    chosen: Version = request.param
    return chosen


@pytest.fixture(scope="session")
def started_environment(pytestconfig: pytest.Config, version: Version) -> Iterator[Environment]:
    def progress(message: str) -> None:
        pytestconfig.hook.pytest_podconform_progress(version=str(version), message=message)

    environment = pytestconfig.stash[PLAN].environment(version, progress)
    pytestconfig.stash.setdefault(ENVIRONMENTS, {})[version] = environment
    try:
        with announcing_waits(progress):
            with waiting_for("set-up"):
                environment.start()
                if not isinstance(environment.cluster, ApiServerOnly):  # `probe` has no target file
                    set_up(environment)
            yield environment
    finally:
        environment.stop()


@pytest.fixture
def environment(started_environment: Environment, request: pytest.FixtureRequest) -> Iterator[Environment]:
    """For a check that installs the chart in its own way."""
    if started_environment.has_only_policies and Trait.WEBHOOK in needs_of(request.node):
        raise Unsupported("it has only policies, which the API server runs itself")
    yield started_environment
    started_environment.clear_sandboxes()


@pytest.fixture
def target(environment: Environment) -> Target:
    return environment.target


@pytest.fixture
def examples(environment: Environment) -> Examples:
    return environment.examples


@pytest.fixture
def subject(environment: Environment, request: pytest.FixtureRequest) -> Subject:
    return environment.subject(for_rotation="rotations" in request.fixturenames)


@pytest.fixture
def release(subject: Subject) -> Release:
    """The target as installed from its file, and ready."""
    if not isinstance(subject, Release):
        raise NotRun.no_chart()
    return subject


@pytest.fixture
def sandbox(environment: Environment) -> Sandbox:
    return environment.new_sandbox()


@pytest.fixture
def admission(environment: Environment, subject: Subject, sandbox: Sandbox) -> Admission:
    return Admission(environment, subject, sandbox)


@pytest.fixture
def findings() -> Findings:
    return Findings()
