"""What a check can ask for."""

from collections.abc import Iterator

import pytest

from podconform.cluster.base import Capability, NotRun
from podconform.core.report import NotRunCause
from podconform.core.target.model import Target
from podconform.core.versions import Version
from podconform.harness.admission import Admission
from podconform.harness.coexistence.neighbour import Neighbour
from podconform.harness.examples import Examples
from podconform.harness.findings import Findings
from podconform.harness.practice.configuration import Configuration
from podconform.harness.release import Release
from podconform.harness.sandbox import Sandbox
from podconform.harness.site import Site
from podconform.harness.storage.provisioner import Storage, simulated_nodes
from podconform.harness.tls.cert_manager import has_cert_manager, running_cert_manager
from podconform.harness.tls.rotation import Rotation
from podconform.plugin.session import PLAN

SITES = pytest.StashKey[dict[Version, Site]]()


@pytest.fixture(scope="session", autouse=True)
def version(request: pytest.FixtureRequest) -> Version:
    chosen: Version = request.param
    return chosen


@pytest.fixture(scope="session")
def started_site(pytestconfig: pytest.Config, version: Version) -> Iterator[Site]:
    def progress(message: str) -> None:
        pytestconfig.hook.pytest_podconform_progress(version=str(version), message=message)

    site = pytestconfig.stash[PLAN].site(version, progress)
    pytestconfig.stash.setdefault(SITES, {})[version] = site
    try:
        site.start()
        yield site
    finally:
        site.stop()


@pytest.fixture
def site(started_site: Site) -> Iterator[Site]:
    """For a check that installs the chart in its own way."""
    yield started_site
    started_site.clear_sandboxes()


@pytest.fixture
def target(site: Site) -> Target:
    return site.target


@pytest.fixture
def examples(site: Site) -> Examples:
    return site.examples


@pytest.fixture
def release(site: Site, request: pytest.FixtureRequest) -> Release:
    """The target as installed from its file, and ready."""
    return site.shared_release(for_rotation="rotation" in request.fixturenames)


@pytest.fixture
def sandbox(site: Site) -> Sandbox:
    return site.new_sandbox()


@pytest.fixture
def admission(site: Site, release: Release, sandbox: Sandbox) -> Admission:
    return Admission(site, release, sandbox)


@pytest.fixture
def rotation(admission: Admission) -> Rotation:
    return Rotation(admission.site.cluster, admission.release)


@pytest.fixture(scope="module")
def nodes(started_site: Site) -> Iterator[None]:
    with simulated_nodes(started_site):
        yield


@pytest.fixture
def storage(admission: Admission, nodes: None) -> Storage:
    return Storage(admission)


@pytest.fixture
def cert_manager(site: Site) -> Iterator[None]:
    if Capability.DISPOSABLE not in site.cluster.capabilities and not has_cert_manager(site):
        raise NotRun("the cluster has no cert-manager, and is not ours to add one to", NotRunCause.PROVIDER)
    with running_cert_manager(site):
        yield


@pytest.fixture
def configuration(site: Site, release: Release, findings: Findings) -> Configuration:
    return Configuration(site.cluster, release, findings)


@pytest.fixture(scope="module")
def neighbour(started_site: Site) -> Iterator[Neighbour]:
    home = Sandbox(started_site.api, started_site.run_id)
    try:
        yield Neighbour(started_site, home)
    finally:
        home.clear()


@pytest.fixture
def findings() -> Findings:
    return Findings()
