"""A live cluster with fixture webhooks and policies, for an audit to look at."""

import base64
import re
import secrets
from contextlib import ExitStack

import pytest
import trustme

from podconform.cli import main
from podconform.common.manifests import read_objects
from podconform.common.waiting import eventually
from podconform.deploy.sandbox import Sandbox
from podconform.kube.api import ApiError
from podconform.kube.policies import await_policies, hold_parameters, policy_api
from podconform_fixtures.faults.cases import TARGETS
from podconform_fixtures.webhooks.behaviours import BEHAVIOURS
from podconform_fixtures.webhooks.correct import TRIGGER

from .live_cluster import live_cluster
from .probed_webhooks import served

TRIGGERED = {"matchLabels": {TRIGGER: "true"}}
OTHER_CA = base64.b64encode(trustme.CA().cert_pem.bytes()).decode()


@pytest.fixture(scope="module")
def cluster():
    with live_cluster({}) as started:
        Sandbox(started.api, "team", {"team": "a"})
        yield started


class Webhooks:
    def __init__(self, cluster, folder, stack):
        self.api, self.folder, self.stack = cluster.api, folder, stack
        self._has_policies = False

    def add(self, behaviour, *, trusted=True, resource="pods", name=None, **settings):
        name, behaviour = name or behaviour, BEHAVIOURS.get(behaviour, behaviour)
        (self.folder / name).mkdir()
        url = self.stack.enter_context(served(behaviour, self.folder / name))
        ca = base64.b64encode((self.folder / name / "ca.crt").read_bytes()).decode() if trusted else OTHER_CA
        webhook = {
            "name": f"{name}.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "clientConfig": {"url": url, "caBundle": ca},
            "rules": [{"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["v1"], "resources": [resource]}],
        }
        configuration = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        configuration |= {"metadata": {"name": name}, "webhooks": [webhook | settings]}
        self.stack.callback(self.api.delete, self.api.create(configuration))

    def add_policy(self, name, patch, parameter=None, **binding):
        policy, bound, _ = read_objects(TARGETS / "policy/policy.yaml")
        mutations = [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}]
        policy["spec"] |= {"mutations": mutations, "failurePolicy": "Ignore"}
        bound["spec"] |= {"policyName": name, "matchResources": binding}
        bound["spec"]["paramRef"]["name"] = name
        hold_parameters(self.api, [policy], {})
        if not self._has_policies:
            self.stack.callback(await_policies, self.api, [{}])  # until they are gone again
        versions = {"apiVersion": policy_api(self.api)}
        for obj in {"apiVersion": "v1", "kind": "ConfigMap", "data": parameter}, policy | versions, bound | versions:
            self.stack.callback(self.api.delete, self.api.create(obj | {"metadata": {"name": name}}, "default"))
        self._has_policies = True

    def await_all(self):
        """The API server learns of configurations in order, so all are live once a last one is."""
        name = f"0-marker-{secrets.token_hex(3)}"
        marked = {"matchLabels": {name: "true"}}
        self.add("denies", name=name, trusted=False, resource="secrets", failurePolicy="Fail", objectSelector=marked)
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": {name: "true"}}}

        def refused():
            try:
                self.api.create(secret, "default", dry_run=True)
            except ApiError:
                return
            raise AssertionError("not yet")

        eventually("the webhooks", refused)
        if self._has_policies:
            await_policies(self.api, [{}])


@pytest.fixture
def webhooks(cluster, tmp_path):
    with ExitStack() as stack:
        yield Webhooks(cluster, tmp_path, stack)


@pytest.fixture
def audit(cluster, webhooks, capsys):
    def run(*arguments, kubeconfig=None):
        webhooks.await_all()
        code = main(["audit", f"--kubeconfig={kubeconfig or cluster.kubeconfig}", "--qps=1000", *map(str, arguments)])
        out, err = capsys.readouterr()
        return code, out + re.sub(r"(?m)^trying .*\n", "", err)

    return run
