"""`probe --configuration`, and the pointers that a failure suggests."""

import json
import re
import shlex

import pytest

from podconform.checks.probe.registration import read_registration
from podconform.checks.probe.runner import Probe
from podconform.common.errors import CannotTell
from podconform.pods.merge import merge_pods
from podconform.pods.ownership import reorder
from podconform_fixtures.faults.direct import configuration_of
from podconform_fixtures.webhooks.behaviours import BEHAVIOURS, OWNS
from podconform_fixtures.webhooks.correct import TRIGGER
from support.probed_webhooks import TRIGGER_POD, probe_directly

URL = "https://localhost/mutate"


@pytest.fixture
def read(tmp_path):
    def read(*objects):
        file = tmp_path / "configuration.yaml"
        file.write_text("\n---\n".join(json.dumps(obj, indent=1) for obj in objects))
        return read_registration(file, URL)

    return read


def probed(name, registration):
    reviews = []

    def post(body):
        reviews.append(json.loads(body))
        return json.dumps(BEHAVIOURS[name](reviews[-1]["request"])).encode()

    return Probe(URL, post, OWNS[name], registration).run({}), reviews


def test_a_repeated_key_counts_only_in_the_webhooks(tmp_path):
    file, own = tmp_path / "rendered.yaml", json.dumps(configuration_of({}))
    file.write_text(f"kind: Service\nmetadata: {{labels: {{a: b, a: c}}}}\n---\n{own}")
    assert [hook.name for hook in read_registration(file, URL).hooks] == ["fixture.example.com"]
    file.write_text(own.replace('"failurePolicy"', '"failurePolicy": "Ignore", "failurePolicy"'))
    with pytest.raises(CannotTell, match="'failurePolicy' appears twice"):
        read_registration(file, URL)


def test_only_selected_pods_are_sent_and_in_its_review_version(read):
    selectors = {
        "objectSelector": {"matchLabels": {TRIGGER: "true"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}},
    }
    configuration = configuration_of(selectors | {"admissionReviewVersions": ["v2", "v1beta1", "v1"]})

    findings, reviews = probed("answers-v1beta1", read({"kind": "Service"}, configuration))

    assert findings.exit_code == 0
    sent = {(r["apiVersion"], r["request"]["namespace"]) for r in reviews}
    assert sent == {("admission.k8s.io/v1beta1", "shop")}
    assert all(TRIGGER in review["request"]["object"]["metadata"]["labels"] for review in reviews)


def test_a_beta_configuration_need_not_name_its_review_versions(read):
    configuration = configuration_of({}) | {"apiVersion": "admissionregistration.k8s.io/v1beta1"}
    del configuration["webhooks"][0]["admissionReviewVersions"]

    assert read(configuration).hook_for(TRIGGER_POD, "default").entry["admissionReviewVersions"] == ["v1beta1"]


def test_a_webhook_at_another_path_is_left_out(read):
    here, there = (configuration_of({"name": p, "clientConfig": {"service": {"path": p}}}) for p in ("/mutate", "/x"))

    assert read({"kind": "List", "items": [there, here]}).left_out == ("/x",)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rules": []}, "no rule of fixture.example.com matches a new pod"),
        ({"rules": "pods"}, r":\d+: 'webhooks.0.rules' must be a list"),
        ({"admissionReviewVersions": ["v2"]}, "neither v1 nor v1beta1"),
        ({"objectSelector": {"matchLabels": {"a": True}}}, "must be text"),
        ({"objectSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "In or NotIn with values"),
    ],
)
def test_a_bad_configuration_names_the_cause(read, changes, message):
    with pytest.raises(CannotTell, match=message):
        read(configuration_of(changes))


@pytest.mark.parametrize(
    ("name", "hides_a_loss"),
    [("moves-proxy-first", False), ("rewrites-probes", True), ("wraps-command", True), ("mirrors-images", False)],
)
def test_the_suggested_flags_are_enough_to_pass(name, hides_a_loss):
    containers = [{"name": "app", "readinessProbe": {"tcpSocket": {"port": 80}}}, {"name": "proxy", "image": "proxy"}]
    pods = [merge_pods(TRIGGER_POD, {"spec": {"containers": containers}})]
    findings, text = probe_directly(BEHAVIOURS[name], [], pods)
    words = shlex.split(" ".join(re.findall(r"say so: (.*)", text)))
    owns = [reorder(p) if flag == "--allow-reorder" else p for flag, p in zip(words[::2], words[1::2], strict=True)]

    assert (findings.exit_code, "Warning: that would hide the loss of" in text) == (1, hides_a_loss)
    assert probe_directly(BEHAVIOURS[name], owns, pods)[0].exit_code == 0


@pytest.mark.parametrize(("effects", "kinds", "code"), [("None", {True, False}, 1), ("NoneOnDryRun", {True}, 0)])
def test_only_a_webhook_with_no_side_effects_gets_reviews_that_are_no_dry_run(read, effects, kinds, code):
    selected = {"sideEffects": effects, "objectSelector": {"matchLabels": {TRIGGER: "true"}}}

    findings, reviews = probed("damages-real-pods", read(configuration_of(selected)))

    assert ({review["request"]["dryRun"] for review in reviews}, findings.exit_code) == (kinds, code)
