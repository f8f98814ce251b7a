"""As much of cert-manager as a webhook's chart needs: SelfSigned and CA issuers, renewal and CA injection."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from podconform.cluster.api import Api
from podconform.core.objects import Json, dig, name_of
from podconform.core.webhook_rules import CONFIGURATION_KINDS

GROUP = "cert-manager.io"
CERTIFICATE, ISSUER = f"{GROUP}/v1/Certificate", f"{GROUP}/v1/Issuer"
_LIFETIME = timedelta(days=90)

Entries = Mapping[str, bytes]  # of a Secret, decoded


def definitions() -> list[Json]:
    return [_definition(kind) for kind in ("Certificate", "Issuer")]


def reconcile(api: Api) -> None:
    """One pass over the cluster. What waits for something else is left to a later pass."""
    for certificate in api.list(CERTIFICATE):
        namespace, secret = certificate["metadata"]["namespace"], certificate["spec"]["secretName"]
        entries = _entries(api, secret, namespace)
        if is_issuing(certificate) or not is_pair(entries):
            _issue(api, certificate, entries)
        else:
            _inject(api, f"{namespace}/{name_of(certificate)}", entries["ca.crt"])


def is_issuing(certificate: Json) -> bool:
    conditions = dig(certificate, "status", "conditions", default=[])
    return any((condition["type"], condition["status"]) == ("Issuing", "True") for condition in conditions)


def is_pair(entries: Entries) -> bool:
    with suppress(KeyError, ValueError):
        return x509.load_pem_x509_certificate(entries["tls.crt"]).public_key() == _key_of(entries).public_key()
    return False


def issued(spec: Json, old: Entries, authority: Entries | None) -> Entries:
    """A Certificate's new Secret. With no authority it signs itself."""
    keeps_key = dig(spec, "privateKey", "rotationPolicy") == "Never" and is_pair(old)
    key = _key_of(old) if keeps_key else ec.generate_private_key(ec.SECP256R1())
    common_name = spec.get("commonName") or spec["secretName"]
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name[:64])])
    issuer = x509.load_pem_x509_certificate(authority["tls.crt"]).subject if authority else subject
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - timedelta(hours=1), now + _LIFETIME
    ).add_extension(x509.BasicConstraints(ca=bool(spec.get("isCA")), path_length=None), critical=True)
    if names := spec.get("dnsNames"):
        builder = builder.add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), critical=False)
    pem = serialization.Encoding.PEM
    signed = builder.sign(_key_of(authority) if authority else key, hashes.SHA256()).public_bytes(pem)
    return {
        "tls.crt": signed,
        "tls.key": key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()),
        "ca.crt": authority.get("ca.crt", authority["tls.crt"]) if authority else signed,
    }


def _issue(api: Api, certificate: Json, old: Entries) -> None:
    namespace = certificate["metadata"]["namespace"]
    spec = api.get(CERTIFICATE, name_of(certificate), namespace)["spec"]  # it must not be older than the Secret
    issuer = api.find(ISSUER, spec["issuerRef"]["name"], namespace)
    if issuer is None:
        return
    authority = None
    if "selfSigned" not in issuer["spec"]:
        authority = _entries(api, dig(issuer, "spec", "ca", "secretName", default="none"), namespace)
        if not is_pair(authority):
            return
    data = {entry: base64.b64encode(pem).decode() for entry, pem in issued(spec, old, authority).items()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": spec["secretName"]}}
    api.apply(secret | {"type": "kubernetes.io/tls", "data": data}, namespace)
    api.patch(certificate, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, subresource="status")


def _inject(api: Api, source: str, ca: bytes) -> None:
    bundle = base64.b64encode(ca).decode()
    for configuration in (obj for kind in CONFIGURATION_KINDS for obj in api.list(kind)):
        if dig(configuration, "metadata", "annotations", f"{GROUP}/inject-ca-from") == source:
            change = [
                {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
                for index, webhook in enumerate(configuration.get("webhooks", []))
                if webhook["clientConfig"].get("caBundle") != bundle
            ]
            if change:
                api.patch(configuration, change, style="json")


def _entries(api: Api, secret: str, namespace: str) -> Entries:
    data = dig(api.find("Secret", secret, namespace), "data", default={})
    return {entry: base64.b64decode(value) for entry, value in data.items()}


def _key_of(entries: Entries) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(entries["tls.key"], None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("the stand-in knows only the keys that it makes")
    return key


def _definition(kind: str) -> Json:
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }
