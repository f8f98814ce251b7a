"""The stand-ins for cert-manager and kube-webhook-certgen, against a real API server. The faults run them whole.

With PODCONFORM_TEST_CERT_MANAGER, the kubeconfig of a cluster to throw away, `-k as_cert_manager` asks a real one.
"""

import base64
import os
from functools import partial
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from podconform.cluster.embedded import certgen
from podconform.cluster.embedded.control_plane import ControlPlane
from podconform.common.objects import dig
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.common.waiting import eventually, expect
from podconform.deploy.tls.cert_manager_kinds import KEY_USAGES, definitions
from podconform.deploy.tls.cert_manager_stand_in import (
    CERTIFICATE,
    FROM_CERTIFICATE,
    FROM_SECRET,
    NAMESPACE,
    never_issued,
    reconcile,
)
from podconform.kube.api import Api, ApiError

pytestmark = pytest.mark.cluster
REAL = os.environ.get("PODCONFORM_TEST_CERT_MANAGER")
ANSWERS = yaml.safe_load(Path(__file__).with_name("cert_manager_answers.yaml").read_text())
CLIENT = {"service": {"name": "hook", "namespace": "default"}}


@pytest.fixture(scope="module")
def api():
    if REAL:
        real = Api(Path(REAL))
        real.apply(resource("ClusterIssuer", "self-signed", selfSigned={}))
        yield real
        return
    plane = ControlPlane(*select_versions(DEFAULT_VERSION, "embedded"))
    try:
        plane.start()
        for definition in definitions():
            plane.api.create(definition)
        plane.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        self_signed = resource("ClusterIssuer", "self-signed", selfSigned={})
        eventually("the kinds", lambda: plane.api.apply(self_signed), retry_on=(ApiError,))
        eventually("the kinds", lambda: reconcile(plane.api), retry_on=(ApiError,))
        yield plane.api
    finally:
        plane.stop()


def resource(kind, name, **spec):
    return {"apiVersion": "cert-manager.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def certificate(name, issuer="self-signed", kind="ClusterIssuer", **spec):
    spec = {"commonName": name} | spec
    return resource("Certificate", name, secretName=name, issuerRef={"name": issuer, "kind": kind}, **spec)


def configuration(kind, name, annotations=None):
    hook = {"clientConfig": CLIENT, "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": f"{kind}WebhookConfiguration",
        "metadata": {"name": name, "annotations": annotations},
        "webhooks": [hook | {"name": f"{word}.example.com"} for word in ("one", "two")],
    }


def settled(api):
    for _ in range(0 if REAL else 3):
        reconcile(api)


def entries(api, name, namespace="default"):
    return api.get("Secret", name, namespace)["data"]


def bundles(api, obj):
    return {hook["clientConfig"].get("caBundle") for hook in api.get(obj["kind"], obj["metadata"]["name"])["webhooks"]}


def load(encoded):
    return x509.load_pem_x509_certificate(base64.b64decode(encoded))


def when_issued(api, name, other_than=None):
    def issued():
        settled(api)
        expect((data := entries(api, name)) != other_than, "it is the same")
        return data

    return eventually(name, issued, retry_on=(ApiError,))


@pytest.mark.parametrize("name", ANSWERS)
def test_a_certificate_is_issued_or_refused_as_cert_manager_does(api, name):
    case, obj = ANSWERS[name], certificate(name)
    del obj["spec"]["commonName"]
    obj["spec"] |= case["spec"]
    create = partial(api.request, "POST", api.path(CERTIFICATE, None, "default"), query={"fieldValidation": "Strict"})
    if "refused" in case:
        with pytest.raises(ApiError, match=case["refused"]):
            create(obj | {"metadata": {"name": "refused"}})
        return

    create(obj)

    issued = load(when_issued(api, name)["tls.crt"])
    found = {type(extension.value): extension.value for extension in issued.extensions}
    usages = [usage for usage in sorted({*KEY_USAGES.values()}) if getattr(found.get(x509.KeyUsage), f"_{usage}", 0)]
    extended = [usage._name for usage in found.get(x509.ExtendedKeyUsage, [])]
    assert [issued.subject.rfc4514_string(), usages, extended] == case["issued"]


def test_a_new_ca_joins_the_old_one_as_cert_manager_has_it(api):
    created = api.create(certificate("merged"), "default")
    hook = api.create(configuration("Mutating", "merged", {FROM_CERTIFICATE: "default/merged"}))

    def trusts(*secrets):
        settled(api)
        return bundles(api, hook) == {
            base64.b64encode(b"".join(base64.b64decode(s["ca.crt"]) for s in secrets)).decode()
        }

    old = when_issued(api, "merged")
    eventually("the first CA", lambda: trusts(old))
    api.patch(created, {"spec": {"dnsNames": ["other.default.svc"]}})
    new = when_issued(api, "merged", old)

    assert eventually("both CAs", lambda: trusts(old, new))


def test_a_chain_through_a_cluster_issuer_is_issued_in_any_order(api):
    api.create(certificate("a-leaf", "authority", dnsNames=["hook.default.svc"]), "default")
    api.create(resource("ClusterIssuer", "authority", ca={"secretName": "root"}))
    api.create(certificate("root", isCA=True), NAMESPACE)
    settled(api)

    leaf, root = entries(api, "a-leaf"), entries(api, "root", NAMESPACE)
    load(leaf["tls.crt"]).verify_directly_issued_by(load(root["tls.crt"]))
    assert leaf["ca.crt"] == root["tls.crt"]


def test_a_secret_is_issued_again_only_when_it_or_its_certificate_changes(api):
    created = api.create(certificate("again"), "default")
    settled(api)
    first = entries(api, "again")
    settled(api)
    assert entries(api, "again") == first

    api.patch(created, {"spec": {"dnsNames": ["other.default.svc"]}})
    settled(api)
    second = entries(api, "again")
    assert second != first

    api.patch(api.get("Secret", "again", "default"), {"data": first})
    settled(api)
    assert entries(api, "again") not in (first, second)


def test_the_ca_reaches_configurations_and_definitions(api):
    annotations = {FROM_CERTIFICATE: "default/injected"}
    api.create(certificate("injected"), "default")
    hooks = [api.create(configuration(kind, "injected", annotations)) for kind in ("Mutating", "Validating")]
    definition = definitions()[0]
    definition["metadata"] = {"name": "certificates.example.com", "annotations": annotations}
    conversion = {"strategy": "Webhook", "webhook": {"clientConfig": CLIENT, "conversionReviewVersions": ["v1"]}}
    definition["spec"] |= {"group": "example.com", "conversion": conversion}
    api.create(definition)
    settled(api)

    ca = entries(api, "injected")["ca.crt"]
    assert [bundles(api, hook) for hook in hooks] == [{ca}, {ca}]
    stored = api.get("CustomResourceDefinition", "certificates.example.com")
    assert dig(stored, "spec", "conversion", "webhook", "clientConfig", "caBundle") == ca


def test_a_secret_is_injected_only_if_it_allows_that(api):
    api.create(certificate("direct"), "default")
    hook = api.create(configuration("Mutating", "direct", {FROM_SECRET: "default/direct"}))
    settled(api)
    assert bundles(api, hook) == {None}

    allowed = {"metadata": {"annotations": {"cert-manager.io/allow-direct-injection": "true"}}}
    api.patch(api.get("Secret", "direct", "default"), allowed)
    settled(api)
    assert bundles(api, hook) == {entries(api, "direct")["ca.crt"]}


def test_a_certificate_that_would_wait_for_ever_is_named(api):
    acme = resource("Issuer", "public", acme={})
    objects = [certificate("good"), certificate("lost", "nobody"), certificate("far", "public", "Issuer"), acme]

    lost, far = never_issued(api, objects)

    assert lost == "Certificate lost names the ClusterIssuer nobody, which nothing makes"
    assert far.startswith("Certificate far names the Issuer public, which is of a type")


def test_certgen_keeps_its_secret_and_patches_what_it_is_told_to(api):
    common = ["--namespace=default", "--secret-name", "generated"]
    create = certgen.parse_arguments(["create", "--host=hook,hook.default.svc", *common])
    mutating, validating = (api.create(configuration(kind, "generated")) for kind in ("Mutating", "Validating"))
    certgen.create(api, create)
    first = entries(api, "generated")

    certgen.create(api, create)
    flags = ["--webhook-name=generated", "--patch-validating=false", "--patch-failure-policy=Ignore"]
    certgen.patch(api, certgen.parse_arguments(["patch", *flags, *common]))

    assert entries(api, "generated") == first
    load(first["cert"]).verify_directly_issued_by(load(first["ca"]))
    assert (bundles(api, mutating), bundles(api, validating)) == ({first["ca"]}, {None})
    assert api.get(mutating["kind"], "generated")["webhooks"][0]["failurePolicy"] == "Ignore"


def test_an_approved_request_is_signed_by_the_clusters_ca(api):
    subject = x509.Name.from_rfc4514_string("CN=system:node:hook,O=system:nodes")
    names = x509.SubjectAlternativeName([x509.DNSName("hook.default.svc")])
    builder = x509.CertificateSigningRequestBuilder(subject).add_extension(names, critical=False)
    pem = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256()).public_bytes(
        serialization.Encoding.PEM
    )
    spec = {"signerName": "kubernetes.io/kubelet-serving", "usages": ["digital signature", "server auth"]}
    request = {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": "r"}}
    created = api.create(request | {"spec": spec | {"request": base64.b64encode(pem).decode()}})

    api.patch(created, {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}, subresource="approval")

    def signed():
        issued = dig(api.request("GET", api.path_of(created)).json(), "status", "certificate")
        root = dig(api.find("ConfigMap", "kube-root-ca.crt", "default"), "data", "ca.crt")
        expect(issued and root, "it is not signed")
        return load(issued), x509.load_pem_x509_certificate(root.encode())

    issued, root = eventually("the certificate", signed)
    issued.verify_directly_issued_by(root)
