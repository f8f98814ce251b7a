"""Calls checks in this process, with a fixture webhook behind an API server that a test file shares."""

import copy
import importlib
import inspect
import json
from contextlib import ExitStack

import pytest

from podconform.checks.probe.endpoint import Endpoint
from podconform.checks.probe.environment import ProbeEnvironment
from podconform.checks.probe.registration import read_registration
from podconform.cluster.api_server_only import ApiServerOnly
from podconform.cluster.base import ClusterOptions
from podconform.common.errors import Inconclusive
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.deploy.cleanup import remove
from podconform.engine.admission import Admission
from podconform.engine.result import Findings
from podconform.pods.given import GivenPods
from podconform_fixtures.faults.direct import configuration_of, served
from podconform_fixtures.webhooks.behaviours import OWNS
from podconform_fixtures.webhooks.correct import TRIGGER

(VERSION,) = select_versions(DEFAULT_VERSION, "embedded")


class SharedApiServer(ApiServerOnly):
    """Outlives each probe, and loses the last one's webhooks."""

    def start(self, images):
        references = super().start(images)
        remove(self.api, self.api.list("MutatingWebhookConfiguration"))
        return references

    def stop(self):
        pass


@pytest.fixture(scope="module")
def plane():
    cluster = SharedApiServer(VERSION, ClusterOptions())
    try:
        cluster.launch()
        yield cluster
    finally:
        ApiServerOnly.stop(cluster)


@pytest.fixture
def behind(plane, tmp_path):
    def start(behaviour, webhook=None, **container):
        ca, file = tmp_path / "ca.crt", tmp_path / "configuration.json"
        url = stack.enter_context(served(behaviour, ca))
        file.write_text(json.dumps(configuration_of(webhook or {})))
        spec = {"containers": [{"name": "app", "image": "registry.example/app:1", **container}]}
        pods = {"the trigger": {"metadata": {"labels": {TRIGGER: "true"}}, "spec": spec}}
        endpoint = Endpoint(url, ca, 1, OWNS[behaviour], GivenPods(pods), read_registration(file, url))
        environment = ProbeEnvironment(copy.copy(plane), endpoint)
        stack.callback(environment.stop)
        environment.start()
        return environment

    with ExitStack() as stack:
        yield start


def run(environment, check_id):
    group, name = check_id.replace("-", "_").split("/")
    check = getattr(importlib.import_module(f"podconform.checks.{group}.test_{group}"), f"test_{name}")
    subject, findings = environment.subject(), Findings()
    fixtures = {
        "admission": lambda: Admission(environment, subject, environment.new_sandbox()),
        "environment": lambda: environment,
        "subject": lambda: subject,
        "findings": lambda: findings,
        "examples": lambda: environment.examples,
    }
    check(*(fixtures[wanted]() for wanted in inspect.signature(check).parameters))
    if findings.doubts:
        raise Inconclusive("\n".join(findings.doubts))
    return findings
