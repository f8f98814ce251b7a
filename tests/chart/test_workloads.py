"""The two Deployments, with their budgets, accounts and configuration."""

import re
import socket
import subprocess
import sys

import pytest
import yaml

from podconform.common.objects import labels_of, name_of
from podconform.common.selectors import matches
from support.chart import CHART, admission, component_of, render

pytestmark = pytest.mark.slow
COMPONENTS = ["scheduler", "admission"]


@pytest.fixture(scope="module")
def manifest():
    return render(admission())


def test_admission_is_off_by_default_and_then_renders_nothing():
    manifest = render({"admission": {"createTLS": "helm"}})

    assert {component_of(obj) for obj in manifest} == {"scheduler"}
    assert "admission" not in str(manifest)


@pytest.mark.parametrize("component", COMPONENTS)
def test_pods_are_fit_for_production(manifest, component):
    pod = manifest.pod(component)["spec"]

    assert manifest.one("Deployment", component)["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert pod["priorityClassName"] == "system-cluster-critical"
    for container in pod["containers"]:
        ports = {port["name"] for port in container["ports"]}
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert all(container[f"{p}Probe"]["httpGet"]["port"] in ports for p in ["startup", "readiness", "liveness"])


def test_the_scheduler_prefers_data_and_outlives_its_extender(manifest):
    config = yaml.safe_load(manifest.one("ConfigMap")["data"]["scheduler-config.yaml"])
    (extender,) = config["extenders"]

    assert config["profiles"] == [{"schedulerName": "a-linstor-scheduler"}]
    assert config["leaderElection"]["resourceName"] == name_of(manifest.one("Lease"))
    assert config["percentageOfNodesToScore"] == 100
    assert extender["weight"] * 10 > 1500  # one point outweighs all of kube-scheduler's own plugins
    assert extender["ignorable"]


def test_the_first_container_holds_the_scheduler_back_until_the_extender_listens(manifest):
    extender = manifest.pod("scheduler")["spec"]["containers"][0]
    *_, script = extender["lifecycle"]["postStart"]["exec"]["command"]

    with socket.create_server(("127.0.0.1", 0)) as server:
        script = script.replace(str(extender["ports"][0]["containerPort"]), str(server.getsockname()[1]))
        subprocess.run([sys.executable, "-c", script], check=True, timeout=20)
        server.setblocking(False)
        connection, (peer, _) = server.accept()
        connection.close()
    assert peer == "127.0.0.1"


def test_a_changed_configuration_rolls_only_the_scheduler(manifest):
    changed = render(admission() | {"extender": {"weight": 7}})

    assert changed.pod("scheduler")["metadata"]["annotations"] != manifest.pod("scheduler")["metadata"]["annotations"]
    assert changed.pod("admission") == manifest.pod("admission")


def test_the_webhook_may_only_read_storage(manifest):
    account = manifest.pod("admission")["spec"]["serviceAccountName"]
    bindings = manifest.all("ClusterRoleBinding") + manifest.all("RoleBinding")
    role = manifest.one("ClusterRole")

    assert [obj["roleRef"]["name"] for obj in bindings if obj["subjects"][0]["name"] == account] == [name_of(role)]
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert {resource for rule in role["rules"] for resource in rule["resources"]} == {
        "persistentvolumeclaims",
        "persistentvolumes",
        "storageclasses",
    }


@pytest.mark.parametrize("budget", [{"maxUnavailable": "50%"}, {"maxUnavailable": 0}, {"minAvailable": 0}])
def test_each_budget_is_set_by_itself(budget):
    def limits(manifest, component):
        spec = manifest.one("PodDisruptionBudget", component)["spec"]
        return {key: spec[key] for key in spec.keys() & {"minAvailable", "maxUnavailable"}}

    first, second = render(admission() | {"podDisruptionBudget": budget}), render(admission(podDisruptionBudget=budget))

    assert limits(first, "scheduler") == limits(second, "admission") == budget
    assert limits(first, "admission") == limits(second, "scheduler") == {"maxUnavailable": 1}


def test_the_autoscaler_owns_the_replica_count():
    manifest = render({"autoscaling": {"enabled": True, "targetMemoryUtilizationPercentage": 70}})
    metrics = manifest.one("HorizontalPodAutoscaler")["spec"]["metrics"]

    assert "replicas" not in manifest.one("Deployment")["spec"]
    assert [metric["resource"]["target"]["averageUtilization"] for metric in metrics] == [80, 70]


@pytest.mark.parametrize(
    ("version", "tag"),
    [("v1.34.3+k3s1", "v1.34.3"), ("v1.29.6-eks-db838b0", "v1.29.6"), ("v1.33.5-gke.1146000", "v1.33.5")],
)
def test_the_scheduler_tag_has_no_distribution_suffix(version, tag):
    # Helm 3 drops the suffix of --kube-version itself, which would hide the fault.
    from_cluster = render({}, f"--kube-version={version}", helm="4")
    from_values = render({"scheduler": {"image": {"compatibleKubernetesRelease": version}}})

    for manifest in from_cluster, from_values:
        assert manifest.container("kube-scheduler")["image"] == f"registry.k8s.io/kube-scheduler:{tag}"


def test_the_webhooks_image_defaults_to_the_extenders():
    extender = {"extender": {"image": {"repository": "own/image", "tag": 20260101, "pullPolicy": "Never"}}}
    same, other = render(admission() | extender), render(admission(image={"tag": "next"}) | extender)

    assert same.container("linstor-scheduler-admission")["image"] == "own/image:20260101"
    assert other.container("linstor-scheduler-admission")["image"] == "own/image:next"
    assert other.container("linstor-scheduler-admission")["imagePullPolicy"] == "Never"
    assert other.container("linstor-scheduler-extender")["image"] == "own/image:20260101"


def test_one_volume_mounts_at_two_paths():
    mounts = [{"name": "extra", "mountPath": "/one"}, {"name": "extra", "mountPath": "/two"}]
    extras = {"extraVolumes": [{"name": "extra", "emptyDir": {}}], "extraVolumeMounts": mounts}
    manifest = render(admission(**extras) | extras)

    for pod in (manifest.pod(component)["spec"] for component in COMPONENTS):
        assert pod["volumes"][-1:] == extras["extraVolumes"]
        assert all(container["volumeMounts"][-2:] == mounts for container in pod["containers"])


def test_the_client_secret_reaches_the_extender_as_files():
    manifest = render({"linstor": {"clientSecret": "client"}})
    extender = manifest.container("linstor-scheduler-extender")
    (mount,) = extender["volumeMounts"]

    assert {"name": mount["name"], "secret": {"secretName": "client"}} in manifest.pod("scheduler")["spec"]["volumes"]
    assert {"name": "LS_USER_KEY_FILE", "value": f"{mount['mountPath']}/tls.key"} in extender["env"]


def test_labels_spreading_and_logging_reach_both_workloads(manifest):
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    own = spread | {"labelSelector": {"matchExpressions": [{"key": "team", "operator": "Exists"}]}}
    values = {"topologySpreadConstraints": [spread, own]}
    changed = render(
        admission(verbose=True, **values) | values | {"podLabels": {"team": "1"}, "extender": {"verbose": True}}
    )

    for component in COMPONENTS:
        pod, selector = changed.pod(component), changed.one("Deployment", component)["spec"]["selector"]
        assert labels_of(pod) == labels_of(manifest.pod(component)) | {"team": "1"}
        assert selector == manifest.one("Deployment", component)["spec"]["selector"]
        assert pod["spec"]["topologySpreadConstraints"] == [spread | {"labelSelector": selector}, own]
        assert "--verbose" in pod["spec"]["containers"][0]["args"]
    assert "verbose" not in str(manifest) and "plaintext" not in str(manifest)


def test_the_monitor_scrapes_both_servers_and_its_alerts_name_real_metrics(manifest):
    monitored = render(admission() | {"podMonitor": {"enabled": True, "labels": {"release": "prometheus"}}})
    monitor, rule = monitored.one("PodMonitor"), monitored.one("PrometheusRule")
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    source = "".join(file.read_text() for file in CHART.parent.rglob("*.py"))

    assert not manifest.all("PodMonitor") + manifest.all("PrometheusRule")
    assert labels_of(monitor)["release"] == labels_of(rule)["release"] == "prometheus"
    for pod in map(monitored.pod, COMPONENTS):
        assert matches(monitor["spec"]["selector"], labels_of(pod))
        assert endpoint["port"] in [port["name"] for port in pod["spec"]["containers"][0]["ports"]]
    for alert in rule["spec"]["groups"][0]["rules"]:
        (metric,) = re.findall(r'(\w+){job="storage/a-linstor-scheduler"', alert["expr"])
        assert f'"{metric.removesuffix("_total")}"' in source
