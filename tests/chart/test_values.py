"""Upstream's values are accepted, and mistakes are refused with their cause."""

import pytest
import yaml

from support.chart import HELMS, Refused, admission, render

UPSTREAM = yaml.safe_load("""
global: {anything: 1}
replicaCount: 2
nameOverride: other
fullnameOverride: linstor
imagePullSecrets: [{name: pull}]
podAnnotations: {note: "a: b"}
podSecurityContext: {fsGroup: 2000}
nodeSelector: {disk: "true"}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
linstor: {endpoint: "https://one:3371,https://two:3371", clientSecret: client}
scheduler:
  args: [--v=4]
  image: {repository: mirror/kube-scheduler, pullPolicy: Always, tag: v1.33.1, compatibleKubernetesRelease: ""}
  securityContext: {runAsUser: 1000}
  resources: {limits: {memory: 1Gi}}
extender: {image: {pullPolicy: Always, tag: ""}, securityContext: {runAsUser: 1000}, resources: {}}
serviceAccount: {create: true, name: account, annotations: {role: x}}
rbac: {create: true}
autoscaling: {enabled: false, minReplicas: 1, maxReplicas: 3, targetCPUUtilizationPercentage: 80}
podDisruptionBudget: {enabled: true, minAvailable: 1}
admission:
  enabled: true
  replicaCount: 3
  driver: other.csi.example
  failurePolicy: Fail
  timeoutSeconds: 3
  namespaceSelector: {}
  resources: {}
  podSecurityContext: {runAsUser: 1000, fsGroup: 1000}
  securityContext: {readOnlyRootFilesystem: true}
  affinity: {}
  reloadOnCertChange: false
  createTLS: cert-manager
  tls: {secretName: "", caBundle: "", certManager: {rotationPolicy: Never}}
""")


@pytest.mark.parametrize("helm", HELMS)
def test_upstreams_values_take_effect(helm):
    manifest = render(UPSTREAM, helm=helm)
    scheduler, webhook = manifest.pod("scheduler"), manifest.pod("admission")

    for pod in scheduler, webhook:
        assert pod["metadata"]["annotations"]["note"] == "a: b"
        assert all(pod["spec"][key] == UPSTREAM[key] for key in ["imagePullSecrets", "nodeSelector", "tolerations"])
    assert [pod["spec"]["securityContext"]["fsGroup"] for pod in (scheduler, webhook)] == [2000, 1000]
    assert scheduler["spec"]["serviceAccountName"] == "account"
    assert scheduler["spec"]["affinity"] == UPSTREAM["affinity"]
    assert manifest.container("kube-scheduler")["image"] == "mirror/kube-scheduler:v1.33.1"
    assert manifest.container("kube-scheduler")["args"][-1] == "--v=4"
    assert "-driver=other.csi.example" in manifest.container("linstor-scheduler-extender")["args"]
    assert (manifest.webhook["failurePolicy"], manifest.webhook["timeoutSeconds"]) == ("Fail", 3)


def test_accounts_and_roles_can_be_left_to_the_user():
    own = {"serviceAccount": {"create": False, "name": "one"}, "rbac": {"create": False}}
    manifest = render(own | admission(serviceAccount={"create": False, "name": "two"}))

    assert not [obj for obj in manifest if "Role" in obj["kind"] or obj["kind"] == "ServiceAccount"]
    assert manifest.pod("admission")["spec"]["serviceAccountName"] == "two"


def own_tls(**tls):
    return admission(createTLS="", tls=tls)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"linstor": {"endpoint": ""}}, "set linstor.endpoint"),
        ({"linstor": {"backend": "blockstor"}}, "not exactly one LinstorCluster"),
        ({"linstor": {"backend": "ceph"}}, 'must be "linstor" or "blockstor"'),
        ({"podLabels": {"app.kubernetes.io/name": "mine"}}, "podLabels cannot set app.kubernetes.io/name"),
        (admission(tls={"certManager": {"issuerRef": {"kind": "Issuer"}}}), "issuerRef"),
        ({"admision": {}}, "admision"),
        ({"replicaCount": -1}, "replicaCount"),
        ({"extender": {"image": {"repository": "m/piraeusdatastore/linstor-scheduler-extender"}}}, "upstream's image"),
        ({"scheduler": {"image": {"compatibleKubernetesRelease": "1.25"}}}, "needs Kubernetes 1.29"),
        ({"podDisruptionBudget": {"minAvailable": 1, "maxUnavailable": 1}}, "both minAvailable and maxUnavailable"),
        ({"autoscaling": {"enabled": True, "minReplicas": 4}}, "above autoscaling.maxReplicas"),
        (admission(failurePolicy="ignore"), "failurePolicy"),
        (admission(timeoutSeconds=31), "timeoutSeconds"),
        (admission(objectSelector={"route": "yes"}), "objectSelector"),
        (admission(serviceAccount={"create": False}), "set admission.serviceAccount.name"),
        (admission(serviceAccount={"name": "a-linstor-scheduler"}), "must not share"),
        (admission(createTLS="vault"), 'must be "cert-manager", "helm" or "" .* not "vault"'),
        (own_tls(caBundle="-----BEGIN CERTIFICATE-----"), "set admission.tls.secretName"),
        (own_tls(secretName="mine"), "set admission.tls.caBundle"),
        (own_tls(secretName="mine", caBundle="ca.crt"), "holds no certificate"),
        (own_tls(secretName="mine", caBundle="-----BEGIN EC PRIVATE KEY-----"), "holds a private key"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(values, cause):
    with pytest.raises(Refused, match=cause):
        render(values)
