"""`podconform init`: every draft must load as it is."""

import json
import re
import shutil
from pathlib import Path

import pytest

from podconform.cli import main
from podconform.target.file import load_target, locate
from podconform.target.survey import Labels, excluding, triggering

RULES = [{"operations": ["CREATE"], "apiGroups": [""], "resources": ["pods"]}]


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def objects(image="registry.example:5000/team/hook:1.10", program="/bin/hook", **webhook):
    spec = {"containers": [{"name": "a", "image": image, "command": [program]}]}
    metadata = {"name": "Hook.example"}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": {"spec": spec}}},
        {"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": metadata},
        {"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": metadata},
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": metadata,
            "webhooks": [{"rules": RULES, **webhook}],
        },
    ]


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def init(*arguments, holding=()):
        Path("all.yaml").write_text("\n---\n".join(map(json.dumps, holding)))
        code = main(["init", *arguments])
        text, error = capsys.readouterr()
        Path("target.yaml").write_text(text)
        return (text, load_target(Path("target.yaml"))) if code == 0 else error

    return init


def test_a_label_excludes_only_if_no_other_webhook_takes_the_pod():
    by_name = {"namespaceSelector": expression("kubernetes.io/metadata.name", "In", "prod")}
    first = {"namespaceSelector": expression("mesh", "Exists"), "objectSelector": expression("skip", "NotIn", "yes")}
    second = {"objectSelector": expression("skip", "Exists")}

    named, trigger, last = triggering([by_name, first, first, second])

    assert (named, last) == (Labels({"kubernetes.io/metadata.name": "prod"}, {}), Labels({}, {"skip": "true"}))
    assert trigger == Labels({"mesh": "true"}, {})
    assert excluding([first], trigger) == [Labels({}, {"skip": "yes"})]
    assert excluding([first, second], trigger) == []


def test_files(init):
    selectors = {"objectSelector": expression("a", "In", "on"), "namespaceSelector": {"matchLabels": {"b": "1"}}}

    text, target = init("all.yaml", holding=objects(**selectors))

    assert (target.name, target.owns, target.namespace_labels) == ("hook-example", (), {"b": "1"})
    assert target.mutated_pods == ({"metadata": {"labels": {"a": "on"}}},)
    assert (target.images["hook"].repository, target.images["hook"].tag) == ("registry.example:5000/team/hook", "1.10")
    assert "features" not in text
    assert "It does not define ServiceMonitor" in text

    Path("bin").mkdir()
    Path("bin/hook").touch()
    Path("target.yaml").write_text(re.sub(r"# (programs:|  hook:)", r"\1", text))
    assert list(load_target(Path("target.yaml")).images["hook"].programs) == ["hook"]


def test_each_webhook_is_named_and_has_a_trigger(init):
    *others, configuration = objects(name="one", objectSelector={"matchLabels": {"a": "1"}})
    configuration["webhooks"] += [{"name": "two", "rules": RULES, "namespaceSelector": {"matchLabels": {"b": "2"}}}]

    text, target = init("all.yaml", holding=[*others, configuration])

    assert re.findall(r"# For (\w+)", text) == ["one", "two"]
    assert [(group.namespace_labels, group.mutated) for group in target.all_triggers] == [
        ({}, ({"metadata": {"labels": {"a": "1"}}},)),
        ({"b": "2"}, ({"metadata": {"labels": {}}},)),
    ]


def test_a_sources_text_stays_text(init):
    odd = "X\u2028checks: [a] #'\""

    _, target = init("all.yaml", holding=objects(odd, f"\n{odd}", matchConditions=[{"expression": odd}]))

    assert ([image.replaces for image in target.images.values()], target.checks) == ([odd], ())


@pytest.mark.slow
def test_a_chart_with_a_required_value(init):
    shutil.copytree(locate("package:podconform_fixtures/targets/sidecar-injector/chart", Path()), "chart")
    Path("chart/templates/needs.yaml").write_text('# {{ required "set .Values.other" .Values.tenant }}')
    Path("chart/templates/fixed.yaml").write_text(
        "{apiVersion: v1, kind: Secret, metadata: {name: '{{ .Release.Name }}', namespace: mesh} }"
    )
    Path("chart/templates/certificate.yaml").write_text(
        '{{ if and .Values.certManager (.Capabilities.APIVersions.Has "cert-manager.io/v1/Certificate") }}'
        "{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: a} }{{ end }}"
    )
    Path("chart/values.yaml").write_text(Path("chart/values.yaml").read_text() + "certManager: false")
    Path("mine.yaml").write_text("timeoutSeconds: 3")

    _, target = init("chart", "-f", "mine.yaml", "--set", "replicas=3")

    assert target.chart.values == {"timeoutSeconds": 3, "replicas": 3, "tenant": "fill-me-in"}
    assert target.namespace == "mesh"
    assert target.variants == {"fail-closed": {"failurePolicy": "Fail"}, "cert-manager": {"certManager": True}}
    assert {"disruption-budgets", "multiple-releases"} <= target.features
    assert [exclusion.namespace_labels for exclusion in target.exclusions] == [{"example.com/injection": "disabled"}]
    assert "did you mean chart?" in init(".")


@pytest.mark.slow
def test_a_kustomize_folder(init):
    Path("kustomization.yaml").write_text("resources: [all.yaml]\nimages: [{name: hook, newTag: v2}]")

    _, target = init(".", holding=objects("hook"))

    assert (target.plain.kustomize, target.images["hook"].tag) == (Path.cwd(), "v2")


def test_what_is_no_source(init):
    assert "cannot find absent" in init("absent")
    assert "holds no workload, and no webhook or bound policy for pods" in init("all.yaml", holding=objects()[1:3])
    assert "are for a chart" in init("all.yaml", "--set=a=b", holding=objects())
    assert "Kubernetes would refuse" in init("all.yaml", holding=objects(objectSelector={"matchExpressions": [{}]}))
