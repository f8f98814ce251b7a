"""`probe --policy`: reading its files, what a binding narrows, and a whole run."""

import json

import pytest
import yaml

from podconform.checks.probe.policies import read_policies
from podconform.cli import main
from podconform.common.manifests import read_objects
from podconform.review.hooks import Namespace, is_mutator, sees_new_pods
from podconform.review.policies import policy_hooks
from podconform_fixtures.faults.cases import TARGETS
from support.command import podconform

FILE = TARGETS / "policy/policy.yaml"
POLICY, BINDING, PARAMETER = read_objects(FILE)
DEPLOYMENT = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "other"}}


def saved(folder, *objects):
    (folder / "policy.yaml").write_text(yaml.safe_dump_all(objects))
    return folder / "policy.yaml"


def bound(**resources):
    (hook,) = policy_hooks([POLICY, BINDING | {"spec": {"policyName": "tolerate", "matchResources": resources}}])
    return hook


def rule(resource, **more):
    return [{"operations": ["*"], "apiGroups": [""], "resources": [resource], **more}]


def test_only_policies_and_what_they_need_are_taken_from_a_file(tmp_path):
    assert read_policies([saved(tmp_path, DEPLOYMENT, POLICY, BINDING, PARAMETER)]) == [POLICY, BINDING, PARAMETER]


def test_a_binding_narrows_its_policy():
    in_prod = bound(namespaceSelector={"matchLabels": {"tier": "prod"}})

    assert [in_prod.serves(Namespace("a", labels)) for labels in ({}, {"tier": "prod"})] == [False, True]
    assert sees_new_pods(bound(resourceRules=rule("*")).entry)
    assert sees_new_pods(bound(excludeResourceRules=rule("pods", resourceNames=["one"])).entry)
    assert not is_mutator(bound(resourceRules=rule("secrets")).entry)
    assert not is_mutator(bound(excludeResourceRules=rule("pods")).entry)


@pytest.mark.parametrize(
    ("objects", "flags", "words"),
    [
        ([DEPLOYMENT], [], "holds no MutatingAdmissionPolicy"),
        ([POLICY], [], "without one it does nothing"),
        ([POLICY, BINDING, BINDING | {"spec": {"policyName": "typo"}}], [], "names the policy typo"),
        ([POLICY, BINDING], ["--k8s=1.33"], "needs Kubernetes 1.34 or later"),
        ([POLICY, BINDING], ["http://localhost/mutate"], "a URL is for a webhook"),
        ([POLICY, BINDING], ["--no-validate"], "--no-validate is for a webhook"),
    ],
)
def test_bad_input_gives_one_line(tmp_path, capsys, objects, flags, words):
    code = main(["probe", f"--policy={saved(tmp_path, *objects)}", *flags])

    error = capsys.readouterr().err
    assert (code, error.count("\n"), words in error) == (2, 1, True), error


def test_other_objects_may_repeat_a_key_or_have_no_name(tmp_path):
    file = tmp_path / "rendered.yaml"
    file.write_text(f"kind: Job\nmetadata: {{generateName: a, labels: {{a: b, a: c}}}}\n---\n{FILE.read_text()}")

    assert read_policies([file]) == read_policies([FILE])


def test_init_drafts_a_trigger_for_a_source_with_only_a_policy(capsys):
    assert main(["init", str(FILE)]) == 0

    draft = yaml.safe_load(capsys.readouterr().out)
    assert draft["pods"]["mutated"] == [{"metadata": {"labels": {"example.com/inject": "true"}}}]


@pytest.mark.cluster
def test_a_correct_policy_passes_once_its_changes_are_allowed(tmp_path):
    unallowed = podconform("probe", f"--policy={FILE}", "-k=image-volumes")
    assert (unallowed.returncode, "run again with: --allow /spec/tolerations/-" in unallowed.stderr) == (2, True)

    done = podconform(
        "probe", f"--policy={FILE}", "--allow=/spec/tolerations/-", f"--out={tmp_path}", "-k=not valid-output"
    )

    assert done.returncode == 0, done.stdout + done.stderr
    (line,) = json.loads((tmp_path / "conformance.json").read_text())["runs"][0]["mutators"]
    assert (line["name"], line["failed"], line["changed"] > 0) == ("policy/tolerate", 0, True)
    assert "+ tolerations[" in (tmp_path / "report.html").read_text()
