"""What only an API server shows: lookup, immutable fields, ownership and admission. No pod runs here."""

import base64
import json
import shutil
from contextlib import contextmanager

import pytest
import trustme
import yaml

from podconform.common.objects import labels_of, name_of
from podconform.common.selectors import matches, pod_selector_of
from podconform.common.waiting import eventually, expect
from podconform.kube.api import ApiError, kind_of
from support.chart import CHART, HELMS, LAYOUTS, LEGACY, RELEASED, Refused, admission
from support.live_chart import plane, release, report_ready

__all__ = ["plane", "release"]
pytestmark = pytest.mark.cluster

HELM_TLS = admission(createTLS="helm")
CA = trustme.CA().cert_pem.bytes()


@contextmanager
def defined(plane, group, *kinds, scope="Namespaced"):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definitions = [
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{kind.lower()}s.{group}"},
            "spec": {
                "group": group,
                "scope": scope,
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
            },
        }
        for kind in kinds
    ]
    for definition in definitions:
        plane.api.create(definition)
    eventually("the kinds", lambda: plane.api.list(f"{group}/v1/{kinds[-1]}") or None, retry_on=(ApiError,))
    yield
    for definition in definitions:
        plane.api.delete(definition)
    eventually("the kinds to go", lambda: expect(not plane.api.list("CustomResourceDefinition"), "they are there"))


@pytest.fixture
def cert_manager_kinds(plane):
    """The kinds alone: nothing issues a certificate."""
    with defined(plane, "cert-manager.io", "Certificate", "Issuer"):
        yield


def bundle_of(manifest):
    return base64.b64decode(manifest.webhook["clientConfig"]["caBundle"])


def secret(name):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"ca.crt": CA.decode()}}


def test_helm_mode_keeps_its_ca_until_the_secret_is_deleted(plane, release):
    first = release.upgrade(HELM_TLS)
    assert release.upgrade(HELM_TLS) == first

    plane.api.delete(first.one("Secret"))
    renewed = release.upgrade(HELM_TLS)
    new_ca = base64.b64decode(renewed.one("Secret")["data"]["ca.crt"])
    assert bundle_of(renewed) == new_ca + bundle_of(first)
    assert renewed.pod("admission") != first.pod("admission")
    assert bundle_of(release.upgrade(HELM_TLS)) == new_ca


@pytest.mark.parametrize("layout", LAYOUTS)
def test_upgrade_from_an_older_layout_and_back(plane, release, layout):
    def deployments():
        return {name_of(obj): obj for obj in plane.api.list("Deployment", release.namespace)}

    old = release.upgrade(HELM_TLS, chart=LEGACY / layout)
    new = release.upgrade(HELM_TLS)

    assert bundle_of(new) == bundle_of(old)
    assert deployments().keys() == set(map(name_of, new.all("Deployment")))
    assert "legacy-settings" not in str([obj["spec"] for obj in deployments().values()])
    rolls_in_place = name_of(new.one("Deployment", "admission")) in map(name_of, old.all("Deployment"))
    assert rolls_in_place == (layout == "0.3.1")
    assert release.upgrade(HELM_TLS) == new

    release.run("rollback", release.name, "1")
    assert deployments().keys() == set(map(name_of, old.all("Deployment")))


def test_an_older_charts_defaults_can_be_reused(release, tmp_path):
    """As chart 0.1.0 had them: no `linstor`, no `admission`, and nothing of this project's."""
    chart = shutil.copytree(LEGACY / "0.3.1", tmp_path / "first")
    values = yaml.safe_load((chart / "values.yaml").read_text())
    del values["linstor"], values["admission"]
    (chart / "values.yaml").write_text(json.dumps(values | {"linstorEndpoint": "", "linstorClientSecret": ""}))
    (chart / "templates/admission.yaml").unlink()
    scheduler = chart / "templates/scheduler.yaml"
    scheduler.write_text(scheduler.read_text().replace("linstor.endpoint", "linstorEndpoint"))
    release.run("install", release.name, str(chart), "--set=linstorEndpoint=http://first:3370")

    release.run("upgrade", release.name, str(CHART), "--reuse-values")
    assert "http://first:3370" in release.run("get", "manifest", release.name)

    reused = release.upgrade(HELM_TLS | {"extender": {"image": {"tag": "new"}}}, "--reuse-values")
    assert reused.container("linstor-scheduler-admission") == release.upgrade(
        {}, "--reset-then-reuse-values"
    ).container("linstor-scheduler-admission")


@pytest.mark.parametrize(
    ("release", "flag"), [("3", "--reuse-values"), ("4", "--reset-then-reuse-values")], indirect=["release"]
)
@pytest.mark.parametrize("version", RELEASED)
def test_a_release_of_an_earlier_chart_upgrades_whole_and_back(plane, release, flag, version):
    def uids():
        live = [plane.api.get(kind_of(obj), name_of(obj), obj["metadata"].get("namespace")) for obj in old]
        return [obj["metadata"]["uid"] for obj in live]

    resources = {"requests": {"memory": "1Gi"}}
    values = admission(
        createTLS="helm", resources=resources, podSecurityContext={"runAsUser": None}, reloadOnCertChange=False
    )
    old = release.upgrade(values | {"extender": {"weight": 7}, "priorityClassName": ""}, chart=RELEASED[version])
    before = uids()

    new = release.upgrade({}, flag)

    assert uids() == before
    for kind, key in {"Secret": "data", "Service": "spec", "MutatingWebhookConfiguration": "webhooks"}.items():
        assert new.one(kind)[key] == old.one(kind)[key]
    assert "weight: 7" in new.one("ConfigMap")["data"]["scheduler-config.yaml"]
    assert new.pod("admission")["spec"]["securityContext"].get("runAsUser") is None
    assert new.container("linstor-scheduler-admission")["resources"]["requests"]["memory"] == "1Gi"
    assert "reload" not in str(new.container("linstor-scheduler-admission")["args"])
    assert "priorityClassName" not in new.pod("scheduler")["spec"]
    release.run("rollback", release.name)
    assert uids() == before


@pytest.mark.parametrize("release", HELMS[:1], indirect=True)
def test_the_backend_blockstor_is_found_from_the_linstor_cluster(plane, release):
    values = {"linstor": {"backend": "blockstor", "endpoint": "https://gone:3371", "clientSecret": "gone"}}
    cluster = {"apiVersion": "piraeus.io/v1", "kind": "LinstorCluster", "metadata": {"name": "one"}, "spec": {}}
    moved = {"externalController": {"url": "https://blockstor:3371"}, "apiTLS": {"clientSecretName": "client"}}
    with defined(plane, "piraeus.io", "LinstorCluster", scope="Cluster"):
        plane.api.create(cluster)
        with pytest.raises(Refused, match=r"LinstorCluster with spec\.externalController\.url"):
            release.upgrade(values)
        plane.api.patch(cluster, {"spec": moved})
        manifest = release.upgrade(values)

    assert "gone" not in str(manifest)
    assert manifest.container("linstor-scheduler-extender")["env"][0]["value"] == "https://blockstor:3371"
    assert manifest.pod("scheduler")["spec"]["volumes"][-1]["secret"] == {"secretName": "client"}


@pytest.mark.parametrize("release", HELMS[:1], indirect=True)
def test_a_serving_older_webhook_is_handed_over_and_keeps_its_configuration(plane, release, cert_manager_kinds):
    old = release.upgrade(admission(), chart=LEGACY / "overlapping-selectors")
    configuration, name = old.one("MutatingWebhookConfiguration"), name_of(old.one("Service"))
    injection = {"cert-manager.io/inject-ca-from": f"{release.namespace}/{name}-cert"}
    plane.api.patch(configuration, {"metadata": {"annotations": injection}})
    assert not release.hooks(admission())  # no pod is ready, so there is nothing to hand over

    report_ready(plane, plane.api.get("Deployment", name, release.namespace))
    spread = [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]
    hooks = release.hooks(admission(topologySpreadConstraints=spread) | {"podLabels": {"team": "a"}})
    new = release.upgrade(admission(), "--no-hooks")

    temporary, selector = hooks.one("Deployment")["spec"]["template"], pod_selector_of(new.one("Service"))
    assert len(hooks.all("Job")) == 2
    for pod in (obj["spec"]["template"] for obj in hooks.all("Job") + hooks.all("Deployment")):
        assert labels_of(pod)["team"] == "a" and "topologySpreadConstraints" not in pod["spec"]
    assert all(matches(selector, labels_of(pod)) for pod in (temporary, new.pod("admission")))
    assert not any(matches(selector, labels_of(obj["spec"]["template"])) for obj in old.all("Deployment"))
    assert new.webhook["clientConfig"]["service"]["port"] == new.one("Service")["spec"]["ports"][1]["port"]
    assert name_of(new.one("MutatingWebhookConfiguration")) == name_of(configuration)
    assert release.upgrade(admission()) == new


@pytest.mark.parametrize("release", HELMS[:1], indirect=True)
def test_a_wrappers_service_is_not_cut_off_in_silence(plane, release):
    fullname = f"{release.name}-linstor-scheduler"
    release.upgrade({}, chart=LEGACY / "0.3.1")
    as_upstream = [{"op": "remove", "path": "/spec/template/spec/containers/1/args"}]
    plane.api.patch(plane.api.get("Deployment", fullname, release.namespace), as_upstream, style="json")
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": f"{fullname}-extender"}}
    plane.api.create(service | {"spec": {"ports": [{"port": 8099}]}}, release.namespace)

    with pytest.raises(Refused, match=r"set extender\.service\.enabled=true"):
        release.upgrade({})


@pytest.mark.parametrize("release", HELMS[:1], indirect=True)
def test_the_controller_is_found_from_operator_v1(plane, release):
    controller = {"apiVersion": "piraeus.linbit.com/v1", "kind": "LinstorController", "metadata": {"name": "cs"}}
    with defined(plane, "piraeus.linbit.com", "LinstorController"):
        plane.api.create(controller | {"spec": {"linstorHttpsClientSecret": "client"}}, release.namespace)
        manifest = release.upgrade({"linstor": {"endpoint": ""}})

    endpoint = {"name": "LS_CONTROLLERS", "value": f"https://cs.{release.namespace}.svc:3371"}
    assert endpoint in manifest.container("linstor-scheduler-extender")["env"]
    assert manifest.pod("scheduler")["spec"]["volumes"][-1]["secret"] == {"secretName": "client"}


def test_switching_tls_modes(plane, release):
    name = f"{release.name}-linstor-scheduler-admission-tls"
    plane.api.create(secret(name), release.namespace)
    release.upgrade(admission(createTLS="", tls={"caBundle": CA.decode()}))

    switched = release.upgrade(HELM_TLS)
    assert name_of(switched.one("Secret")) == f"{name}-helm"
    assert bundle_of(switched).endswith(CA)

    plane.api.delete(plane.api.get("Secret", name, release.namespace))
    assert release.upgrade(HELM_TLS).one("Secret") == switched.one("Secret")

    with pytest.raises(Refused, match="would delete it"):
        release.upgrade(admission(createTLS="", tls={"secretName": f"{name}-helm", "caBundle": CA.decode()}))
    with pytest.raises(Refused, match="the cluster has no cert-manager"):
        release.upgrade(admission())
    with pytest.raises(Refused, match="the cluster has no Prometheus Operator"):
        release.upgrade({"podMonitor": {"enabled": True}})


def test_an_injected_ca_survives_an_upgrade_and_a_switch_to_helm_mode(plane, release, cert_manager_kinds):
    configuration = release.upgrade(admission()).one("MutatingWebhookConfiguration")
    injected = {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": base64.b64encode(CA).decode()}
    plane.api.patch(configuration, [injected], style="json")

    release.upgrade(admission(timeoutSeconds=4))
    switched = release.upgrade(HELM_TLS)

    assert bundle_of(switched) == base64.b64decode(switched.one("Secret")["data"]["ca.crt"]) + CA
    assert not plane.api.find("MutatingWebhookConfiguration", name_of(configuration))


@pytest.mark.parametrize("release", HELMS[:1], indirect=True)
def test_a_service_whose_name_upstream_cut_short_keeps_it(plane, release):
    name = "n" * 42 + "-admission"
    owner = {"meta.helm.sh/release-name": release.name, "meta.helm.sh/release-namespace": release.namespace}
    metadata = {"name": name, "annotations": owner, "labels": {"app.kubernetes.io/managed-by": "Helm"}}
    spec = {"ports": [{"name": "https", "port": 443}]}
    plane.api.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}, release.namespace)

    assert name_of(release.upgrade(HELM_TLS | {"fullnameOverride": "n" * 60}).one("Service")) == name


@pytest.mark.parametrize("release", HELMS[:1], indirect=True)
def test_pods_meet_the_restricted_standard(plane, release):
    manifest = release.upgrade(HELM_TLS)
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.api.patch(plane.api.get("Namespace", release.namespace), {"metadata": {"labels": labels}})

    for component in "scheduler", "admission":
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": manifest.pod(component)["spec"]}
        assert plane.api.create(pod, release.namespace, dry_run=True)["spec"]["priority"] > 0


@pytest.mark.parametrize("release", HELMS[:1], indirect=True)
def test_a_dead_webhook_under_fail_blocks_only_pods_with_storage(plane, release):
    def is_blocked(namespace, *volumes, annotations=None):
        spec = {"containers": [{"name": "c", "image": "i"}], "nodeName": "n", "automountServiceAccountToken": False}
        spec["volumes"] = [{"name": "v", **volume} for volume in volumes]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "annotations": annotations}, "spec": spec}
        try:
            plane.api.create(pod, namespace, dry_run=True)
        except ApiError as error:
            assert "failed calling webhook" in str(error)
            return True
        return False

    claim = {"persistentVolumeClaim": {"claimName": "data"}}
    template = {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}
    release.upgrade(admission(createTLS="helm", failurePolicy="Fail"))
    eventually("the webhook to be in the path", lambda: expect(is_blocked("default", claim), "the pod was admitted"))

    assert is_blocked("default", {"csi": {"driver": "any"}})
    assert is_blocked("default", {"ephemeral": {"volumeClaimTemplate": template}})
    assert not is_blocked("default")
    assert not is_blocked("default", {"emptyDir": {}})
    assert not is_blocked("default", claim, annotations={"kubernetes.io/config.mirror": "hash"})
    assert not is_blocked("kube-system", claim)
    assert not is_blocked(release.namespace, claim)
