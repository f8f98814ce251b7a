"""Calls checks in this process, with a fixture webhook behind an API server that a test file shares."""

import importlib
import inspect
import json
from contextlib import ExitStack

import pytest

from podconform.checks.other_requests.requests import OtherRequests
from podconform.checks.probe.environment import ProbeEnvironment
from podconform.checks.probe.registration import read_registration
from podconform.checks.probe.subject import Subject
from podconform.cluster.api_server_only import SHARED, ApiServerOnly
from podconform.cluster.base import ClusterOptions
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.engine.admission import Admission
from podconform.engine.result import Findings
from podconform_fixtures.faults.direct import SharedApiServer, configuration_of, served
from podconform_fixtures.webhooks.behaviours import OWNS
from podconform_fixtures.webhooks.correct import TRIGGER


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
        spec = {"containers": [{"name": "app", "image": "registry.example/app:1"}]}
        pods = {"the trigger": {"metadata": {"labels": {TRIGGER: "true"}}, "spec": spec}}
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
    check = getattr(importlib.import_module(f"podconform.checks.{group}.test_{group}"), f"test_{name}")
    release, findings = environment.shared_release(), Findings()
    fixtures = {
        "admission": lambda: Admission(environment, release, environment.new_sandbox()),
        "other_requests": lambda: OtherRequests(environment, release, findings),
        "findings": lambda: findings,
        "examples": lambda: environment.examples,
    }
    check(*(fixtures[wanted]() for wanted in inspect.signature(check).parameters))
    return findings
