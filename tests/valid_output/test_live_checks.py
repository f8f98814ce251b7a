"""The checks, called in this process behind one API server. `make faults` runs the same cases as commands."""

import importlib
import inspect
import json
from contextlib import ExitStack

import pytest

from podconform.cluster.api_server_only import SHARED, ApiServerOnly
from podconform.cluster.base import Capability, ClusterOptions
from podconform.core.catalogue import catalogue
from podconform.core.errors import Inconclusive, Unsupported
from podconform.core.versions import DEFAULT_VERSION, select_versions
from podconform.harness.admission import Admission
from podconform.harness.findings import Findings
from podconform.probe.environment import ProbeEnvironment
from podconform.probe.registration import read_registration
from podconform.probe.subject import Subject
from podconform_fixtures.faults.cases import load_cases
from podconform_fixtures.faults.direct import SharedApiServer, configuration_of, served
from podconform_fixtures.webhooks.behaviours import OWNS
from podconform_fixtures.webhooks.correct import TRIGGER

pytestmark = pytest.mark.cluster

GROUP = [check.id for check in catalogue() if check.group == "valid-output"]
# The first fault of each check.
FAULTS = {c.catchers[0]: c for c in reversed(load_cases()) if c.group == "valid-output" and c.catchers}.values()


@pytest.fixture(scope="module")
def plane():
    server = SharedApiServer()
    try:
        with server.turn() as started:
            yield started
    finally:
        server.close()


@pytest.fixture
def behind(plane, tmp_path, monkeypatch):
    monkeypatch.setenv(SHARED, str(plane.layout.folder))

    def start(behaviour, webhook=None):
        ca, file = tmp_path / "ca.crt", tmp_path / "configuration.json"
        url = stack.enter_context(served(behaviour, ca))
        file.write_text(json.dumps(configuration_of(webhook or {})))
        pods = {"the trigger": {"metadata": {"labels": {TRIGGER: "true"}}}}
        subject = Subject(url, ca, 10, OWNS[behaviour], pods, read_registration(file, url))
        cluster = ApiServerOnly(*select_versions(DEFAULT_VERSION, "embedded"), ClusterOptions())
        environment = ProbeEnvironment(cluster, subject)
        stack.callback(environment.stop)
        environment.start()
        return environment

    with ExitStack() as stack:
        yield start


def run(environment, check_id):
    group, name = check_id.replace("-", "_").split("/")
    check = getattr(importlib.import_module(f"podconform.checks.test_{group}"), f"test_{name}")
    admission = Admission(environment, environment.shared_release(), environment.new_sandbox())
    fixtures = {"admission": admission, "findings": Findings(), "examples": environment.examples}
    check(*(fixtures[wanted] for wanted in inspect.signature(check).parameters))
    return fixtures["findings"]


def test_the_fixed_twin_draws_no_warning_and_every_kind_of_pod_is_valid(behind):
    environment = behind("careful-injector")

    found = {check: run(environment, check) for check in GROUP}

    assert {check: findings.warnings for check, findings in found.items() if findings.warnings} == {}
    assert {check: findings.evidence for check, findings in found.items() if findings.evidence} == {}


@pytest.mark.parametrize("case", FAULTS, ids=lambda case: case.name)
def test_a_fault_is_caught(behind, case):
    environment = behind(case.behaviour, case.webhook)

    for check, words in case.fails.items():
        with pytest.raises(AssertionError) as failure:
            run(environment, check)
        assert words in str(failure.value)
    for check, words in case.warns.items():
        assert words in "\n".join(run(environment, check).warnings)


def test_a_check_whose_pods_are_all_denied_does_not_pass(behind):
    with pytest.raises(Unsupported, match="must not run on the host's network"):
        run(behind("denies-host-network"), "valid-output/host-network-pods")


@pytest.mark.parametrize(
    ("behaviour", "check"),
    [
        ("defaults-node-selector", "valid-output/placement-not-widened"),
        ("stamps-the-time", "coexistence/own-output-is-left-alone"),
        ("skips-dry-runs", "coexistence/own-output-is-left-alone"),
        ("skips-dry-runs", "valid-output/placement-not-widened"),
    ],
)
def test_an_ordinary_webhook_passes_and_no_pod_can_run(behind, behaviour, check):
    environment = behind(behaviour)

    run(environment, check)

    pods = environment.api.list("Pod", environment.sandboxes[-1].namespace)
    assert len(pods) <= 1
    assert all(pod["spec"]["schedulingGates"] for pod in pods)


def test_no_generated_pod_is_stored_in_a_cluster_that_is_not_ours(behind):
    environment = behind("skips-dry-runs")
    environment.cluster.capabilities -= {Capability.DISPOSABLE}

    with pytest.raises(Inconclusive, match="skips dry runs"):
        run(environment, "valid-output/kinds-of-pod")
