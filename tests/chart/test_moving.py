"""What users of upstream's chart, and of wrappers around it, bring along. No cluster is needed here."""

import shutil

import pytest
import yaml

from podconform.common.objects import labels_of, name_of
from podconform.common.selectors import matches, pod_selector_of
from podconform.tools.helm import objects_in
from support.chart import CHART, Manifest, Refused, Release, admission, render

EXTENDER = "linstor-scheduler-extender"
SERVICE = {"extender": {"service": {"enabled": True}}}


def wrapper(folder, template):
    """A chart around ours, with one template of its own."""
    shutil.copytree(CHART, folder / "charts/linstor-scheduler")
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: wrapper, version: 1.0.0}")
    (folder / "templates").mkdir()
    (folder / "templates/own.yaml").write_text(template)
    return folder


def test_the_first_names_of_the_controllers_values():
    first = {"linstorEndpoint": "https://first:3371", "linstorClientSecret": "client"}
    alone = render(first | {"linstor": {"endpoint": "", "backend": "linstor"}})
    beside = render(first | {"linstor": {"endpoint": "https://new:3371", "clientSecret": "new"}})

    assert alone == render({"linstor": {"endpoint": "https://first:3371", "clientSecret": "client"}})
    assert "first" not in str(beside)
    assert beside.pod("scheduler")["spec"]["volumes"][-1]["secret"] == {"secretName": "new"}


@pytest.mark.parametrize("blank", [0, ""])
def test_a_blank_min_available_makes_way_for_max_unavailable(blank):
    budget = render({"podDisruptionBudget": {"minAvailable": blank, "maxUnavailable": 2}}).one("PodDisruptionBudget")

    assert budget["spec"]["maxUnavailable"] == 2
    assert "minAvailable" not in budget["spec"]


def test_the_defaults_for_reused_values_are_those_of_values_yaml():
    def defined(name):
        template = (CHART / "templates/_values.tpl").read_text()
        return yaml.safe_load(template.split(f'define "linstor-scheduler.{name}" -}}}}')[1].split("{{- end }}")[0])

    def is_part(part, whole):
        return all(is_part(part[key], whole[key]) for key in part) if isinstance(part, dict) else part == whole

    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert is_part(defined("newerValues"), values)
    assert all(values["admission"][key] == value for key, value in defined("newerWebhookSettings").items())


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"requests": {"memory": "128Mi"}, "limits": {"memory": "320Mi"}}),
        ({"requests": {"memory": "0.5Gi"}}, {"requests": {"memory": "0.5Gi"}, "limits": {}}),
        (
            {"limits": {"cpu": 0.04, "memory": "100M"}},
            {"requests": {"cpu": 0.04, "memory": "100M"}, "limits": {"cpu": 0.04, "memory": "100M"}},
        ),
    ],
)
def test_our_resources_never_contradict_the_users(given, expected):
    manifest = render(admission(resources=given) | {"extender": {"resources": given}})

    for name, cpu in {EXTENDER: "50m", "linstor-scheduler-admission": "150m"}.items():
        assert manifest.container(name)["resources"] == expected | {"requests": {"cpu": cpu} | expected["requests"]}


def test_the_extender_is_on_loopback_unless_its_service_is_on():
    closed, opened = render({}), render(SERVICE | admission() | {"fullnameOverride": "linstor-scheduler"})
    service, policy = opened.one("Service", "scheduler"), opened.one("NetworkPolicy")["spec"]
    guarded, unguarded = policy["ingress"]
    ports = {port["containerPort"] for c in opened.pod("scheduler")["spec"]["containers"] for port in c["ports"]}

    assert "--listen=127.0.0.1:8099" in closed.container(EXTENDER)["args"]
    assert not closed.all("Service") + closed.all("NetworkPolicy")
    assert "--listen=:8099" in opened.container(EXTENDER)["args"]
    assert (name_of(service), service["spec"]["ports"][0]["port"]) == (EXTENDER, 8099)
    for selector in pod_selector_of(service), policy["podSelector"]:
        assert matches(selector, labels_of(opened.pod("scheduler")))
        assert not matches(selector, labels_of(opened.pod("admission")))
    assert guarded == {
        "ports": [{"protocol": "TCP", "port": 8099}],
        "from": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}}],
    }
    assert {port["port"] for port in unguarded["ports"]} == ports - {8099}


def test_a_policy_that_would_admit_everyone_is_refused():
    with pytest.raises(Refused, match="from"):
        render({"extender": {"service": {"enabled": True, "networkPolicy": {"from": []}}}})


def test_a_wrapper_may_call_upstreams_label_helpers(tmp_path):
    template = """{{- $chart := index .Subcharts "linstor-scheduler" }}
apiVersion: v1
kind: Service
metadata:
  name: own
  labels: {{ include "linstor-scheduler.labels" . | nindent 4 }}
spec:
  selector: {{ include "linstor-scheduler.selectorLabels" $chart | nindent 4 }}
"""
    manifest = render({"linstor-scheduler": {"linstorEndpoint": "x"}}, chart=wrapper(tmp_path, template))

    assert labels_of(manifest.one("Service"))["helm.sh/chart"] == "wrapper-1.0.0"
    assert matches(pod_selector_of(manifest.one("Service")), labels_of(manifest.pod("scheduler")))


def test_helm_test_needs_our_scheduler_and_joins_no_workload():
    flags = "--set=linstor.endpoint=x,admission.enabled=true,extender.service.enabled=true"
    manifest = Manifest(objects_in(Release().run("template", "a", str(CHART), flags)))
    pod = manifest.one("Pod")

    assert pod["metadata"]["annotations"]["helm.sh/hook"] == "test"
    assert pod["spec"]["schedulerName"] == "a-linstor-scheduler"
    assert pod["spec"]["containers"][0]["image"] == manifest.container(EXTENDER)["image"]
    assert not [obj for obj in manifest if (selector := pod_selector_of(obj)) and matches(selector, labels_of(pod))]


def test_helm_test_calls_linstor_as_the_extender_does():
    values = {
        "linstor": {"endpoint": "x", "clientSecret": "client", "allowPlaintextCredentials": True},
        "extender": {"timeoutSeconds": 2, "extraEnv": [{"name": "LS_BEARER_TOKEN_FILE", "value": "/token/token"}]},
        "extraVolumes": [{"name": "token", "secret": {"secretName": "token"}}],
        "extraVolumeMounts": [{"name": "token", "mountPath": "/token"}],
        "podLabels": {"reaches": "linstor"},
    }
    manifest = Manifest(objects_in(Release().run("template", "a", str(CHART), "--values=-", stdin=yaml.dump(values))))
    pod, extender = manifest.one("Pod"), manifest.container(EXTENDER)
    (test,) = pod["spec"]["containers"]

    assert test["command"] + test["args"] == [EXTENDER, "--check", "--timeout=2", "--allow-plaintext-credentials"]
    assert set(test["args"]) < set(extender["args"])
    assert (test["env"], test["volumeMounts"]) == (extender["env"], extender["volumeMounts"])
    assert [volume["secret"]["secretName"] for volume in pod["spec"]["volumes"]] == ["client", "token"]
    assert labels_of(pod)["reaches"] == "linstor"
