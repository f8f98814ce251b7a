"""What a check can ask for."""

from collections.abc import Iterator

import pytest

from podconform.cluster.api_server_only import ApiServerOnly
from podconform.cluster.base import Capability, NotRun
from podconform.cluster.wait_notices import announcing_waits, waiting_for
from podconform.core.report import NotRunCause
from podconform.core.target.model import Target
from podconform.core.versions import Version
from podconform.harness.admission import Admission
from podconform.harness.best_practices.configuration import Configuration
from podconform.harness.best_practices.witness import witness_in
from podconform.harness.coexistence.neighbour import Neighbour
from podconform.harness.environment import Environment
from podconform.harness.examples import Examples
from podconform.harness.findings import Findings
from podconform.harness.other_requests.requests import OtherRequests
from podconform.harness.release import Release
from podconform.harness.sandbox import Sandbox
from podconform.harness.setup.procedure import set_up
from podconform.harness.tls.cert_manager import has_cert_manager, running_cert_manager
from podconform.harness.tls.rotation import Rotation
from podconform.plugin.plan import PLAN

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
def environment(started_environment: Environment) -> Iterator[Environment]:
    """For a check that installs the chart in its own way."""
    yield started_environment
    started_environment.clear_sandboxes()


@pytest.fixture
def target(environment: Environment) -> Target:
    return environment.target


@pytest.fixture
def examples(environment: Environment) -> Examples:
    return environment.examples


@pytest.fixture
def release(environment: Environment, request: pytest.FixtureRequest) -> Release:
    """The target as installed from its file, and ready."""
    return environment.shared_release(for_rotation="rotation" in request.fixturenames)


@pytest.fixture
def sandbox(environment: Environment) -> Sandbox:
    return environment.new_sandbox()


@pytest.fixture
def admission(environment: Environment, release: Release, sandbox: Sandbox) -> Admission:
    return Admission(environment, release, sandbox)


@pytest.fixture
def other_requests(environment: Environment, release: Release, findings: Findings) -> OtherRequests:
    return OtherRequests(environment, release, findings)


@pytest.fixture
def rotation(admission: Admission) -> Rotation:
    return Rotation(admission.environment.cluster, admission.release)


@pytest.fixture
def cert_manager(environment: Environment) -> Iterator[None]:
    if Capability.DISPOSABLE not in environment.cluster.capabilities and not has_cert_manager(environment):
        raise NotRun("the cluster has no cert-manager, and is not ours to add one to", NotRunCause.PROVIDER)
    with running_cert_manager(environment):
        yield


@pytest.fixture
def configuration(environment: Environment, release: Release, findings: Findings) -> Configuration:
    return Configuration(environment.cluster, release, findings, witness_in(environment))


@pytest.fixture(scope="module")
def neighbour(started_environment: Environment) -> Iterator[Neighbour]:
    home = Sandbox(started_environment.api, started_environment.run_id)
    try:
        yield Neighbour(started_environment, home)
    finally:
        home.clear()


@pytest.fixture
def findings() -> Findings:
    return Findings()
