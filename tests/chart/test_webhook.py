"""The webhook's registration and its three TLS modes."""

import base64

import pytest
import trustme
from cryptography import x509

from podconform.common.objects import name_of
from support.chart import HELMS, admission, render

HOST = "a-linstor-scheduler-admission.storage.svc"
CA = trustme.CA().cert_pem.bytes()
EXCLUDED = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "storage"]}


def mounted_secret(manifest):
    return manifest.pod("admission")["spec"]["volumes"][0]["secret"]["secretName"]


def test_the_defaults_follow_good_practice():
    webhook = render(admission()).webhook
    expected = {
        "failurePolicy": "Ignore",
        "matchPolicy": "Equivalent",
        "reinvocationPolicy": "IfNeeded",
        "sideEffects": "None",
        "timeoutSeconds": 5,
        "namespaceSelector": {"matchExpressions": [EXCLUDED]},
    }

    assert {key: webhook[key] for key in expected} == expected


def test_users_selectors_add_to_the_exclusions():
    expression = {"key": "skip", "operator": "DoesNotExist"}
    selector = {"matchLabels": {"route": "true"}, "matchExpressions": [expression]}
    webhook = render(admission(namespaceSelector=selector, objectSelector=selector)).webhook

    assert webhook["namespaceSelector"] == selector | {"matchExpressions": [EXCLUDED, expression]}
    assert webhook["objectSelector"] == selector


def test_reloading_cannot_be_switched_off():
    assert render(admission(reloadOnCertChange=False)) == render(admission())


@pytest.mark.parametrize("helm", HELMS)
def test_helm_mode_makes_a_certificate_that_the_bundle_verifies(helm):
    manifest = render(admission(createTLS="helm"), helm=helm)
    secret = manifest.one("Secret")
    leaf = x509.load_pem_x509_certificate(base64.b64decode(secret["data"]["tls.crt"]))
    (ca,) = x509.load_pem_x509_certificates(base64.b64decode(manifest.webhook["clientConfig"]["caBundle"]))

    leaf.verify_directly_issued_by(ca)
    assert x509.DNSName(HOST) in leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert mounted_secret(manifest) == name_of(secret)
    assert not manifest.all("Certificate")


def test_cert_manager_mode_signs_the_leaf_with_a_stable_ca():
    manifest = render(admission())
    ca, leaf = manifest.all("Certificate")
    issuers = {name_of(issuer): issuer["spec"] for issuer in manifest.all("Issuer")}
    annotations = manifest.one("MutatingWebhookConfiguration")["metadata"]["annotations"]

    assert issuers[ca["spec"]["issuerRef"]["name"]] == {"selfSigned": {}}
    assert issuers[leaf["spec"]["issuerRef"]["name"]] == {"ca": {"secretName": ca["spec"]["secretName"]}}
    assert ca["spec"]["privateKey"]["rotationPolicy"] == "Never"
    assert (leaf["spec"]["dnsNames"], leaf["spec"]["secretName"]) == ([HOST], mounted_secret(manifest))
    assert annotations == {"cert-manager.io/inject-ca-from": f"storage/{name_of(leaf)}"}
    assert "caBundle" not in manifest.webhook["clientConfig"]


def test_an_issuer_of_your_own_replaces_the_charts_ca():
    issuer = {"name": "company", "kind": "ClusterIssuer"}
    manifest = render(admission(tls={"certManager": {"issuerRef": issuer}}))
    leaf = manifest.one("Certificate")
    annotations = manifest.one("MutatingWebhookConfiguration")["metadata"]["annotations"]

    assert (leaf["spec"]["issuerRef"], manifest.all("Issuer")) == (issuer, [])
    assert annotations == {"cert-manager.io/inject-ca-from": f"storage/{name_of(leaf)}"}


@pytest.mark.parametrize(
    "given", [CA, base64.b64encode(CA), base64.encodebytes(CA), b"\xef\xbb\xbf" + CA], ids=["pem", "b64", "wrap", "bom"]
)
def test_own_mode_uses_the_users_secret_and_ca(given):
    manifest = render(admission(createTLS="", tls={"secretName": "mine", "caBundle": given.decode()}))

    assert base64.b64decode(manifest.webhook["clientConfig"]["caBundle"]) == CA
    assert mounted_secret(manifest) == "mine"
    assert not manifest.all("Secret") + manifest.all("Certificate")


def test_own_mode_can_leave_the_ca_to_an_injector():
    injector = {"cert-manager.io/inject-ca-from": "storage/mine"}
    manifest = render(admission(createTLS="", tls={"secretName": "mine"}, webhookAnnotations=injector))

    assert manifest.one("MutatingWebhookConfiguration")["metadata"]["annotations"] == injector
    assert "caBundle" not in manifest.webhook["clientConfig"]
