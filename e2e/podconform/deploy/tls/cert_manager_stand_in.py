"""As much of cert-manager as a webhook needs: SelfSigned and CA issuers, renewal and CA injection."""

import base64
import hashlib
import ipaddress
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import NameOID

from podconform.common.objects import Json, dig, merge_values, name_of, title_of
from podconform.deploy.tls.cert_manager_kinds import EXTENDED_USAGES, GROUP, KEY_USAGES
from podconform.kube.api import Api, ApiError
from podconform.review.hooks import CONFIGURATION_KINDS
from podconform.review.trust import read_bundle

Entries = Mapping[str, bytes]  # of a Secret, decoded
_Key = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey
_CURVES = {384: ec.SECP384R1(), 521: ec.SECP521R1()}
_SECONDS = {"h": 3600, "m": 60, "s": 1}

CERTIFICATE, ISSUER = f"{GROUP}/v1/Certificate", f"{GROUP}/v1/Issuer"
NAMESPACE = "cert-manager"  # where a ClusterIssuer's Secret is
ISSUED_FOR = f"{GROUP}/certificate-name"
FROM_CERTIFICATE, FROM_SECRET = f"{GROUP}/inject-ca-from", f"{GROUP}/inject-ca-from-secret"
_DIGEST = "podconform.io/issued"
_DEFINITION, _API_SERVICE = "CustomResourceDefinition", "apiregistration.k8s.io/v1/APIService"
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


def is_pair(entries: Entries) -> bool:
    with suppress(KeyError, ValueError):
        return x509.load_pem_x509_certificate(entries["tls.crt"]).public_key() == _key_of(entries).public_key()
    return False


def issued(spec: Json, old: Entries, authority: Entries | None) -> Entries:
    """A Certificate's new Secret. With no authority it signs itself."""
    wanted = spec.get("privateKey") or {}
    key = _key_of(old) if wanted.get("rotationPolicy") == "Never" and is_pair(old) else _new_key(wanted)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name) for name in [spec.get("commonName")] if name])
    issuer = x509.load_pem_x509_certificate(authority["tls.crt"]).subject if authority else subject
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - timedelta(hours=1), now + _lifetime(spec)
    ).add_extension(x509.BasicConstraints(ca=bool(spec.get("isCA")), path_length=None), critical=True)
    names: list[x509.GeneralName] = [x509.DNSName(name) for name in dig(spec, "dnsNames", default=[])]
    names += [x509.IPAddress(ipaddress.ip_address(address)) for address in dig(spec, "ipAddresses", default=[])]
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=not len(subject))
    for extension in _usages(spec):
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.KeyUsage))
    signer, pem = _key_of(authority) if authority else key, serialization.Encoding.PEM
    digest = None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    signed = builder.sign(signer, digest).public_bytes(pem)
    root = authority.get("ca.crt", authority["tls.crt"]) if authority else signed
    is_pkcs8 = wanted.get("encoding") == "PKCS8" or isinstance(key, ed25519.Ed25519PrivateKey)
    form = serialization.PrivateFormat.PKCS8 if is_pkcs8 else serialization.PrivateFormat.TraditionalOpenSSL
    return {
        "tls.crt": signed + (authority["tls.crt"] if authority and authority["tls.crt"] != root else b""),
        "tls.key": key.private_bytes(pem, form, serialization.NoEncryption()),
        "ca.crt": root,
    }


def _usages(spec: Json) -> Iterator[x509.KeyUsage | x509.ExtendedKeyUsage]:
    words = [*(spec.get("usages") or ("digital signature", "key encipherment"))]
    words += ["cert sign"] if spec.get("isCA") else []
    if wanted := {KEY_USAGES[word] for word in words if word in KEY_USAGES}:
        yield x509.KeyUsage(**{usage: usage in wanted for usage in KEY_USAGES.values()})
    if extended := dict.fromkeys(EXTENDED_USAGES[word] for word in words if word in EXTENDED_USAGES):
        yield x509.ExtendedKeyUsage(extended)


def _lifetime(spec: Json) -> timedelta:
    parts = re.findall(r"([\d.]+)([hms])", spec.get("duration") or "2160h")
    return timedelta(seconds=sum(float(number) * _SECONDS[unit] for number, unit in parts))


def _new_key(wanted: Json) -> _Key:
    match wanted.get("algorithm"):
        case "ECDSA":
            return ec.generate_private_key(_CURVES.get(wanted.get("size", 0), ec.SECP256R1()))
        case "Ed25519":
            return ed25519.Ed25519PrivateKey.generate()
    return rsa.generate_private_key(65537, wanted.get("size") or 2048)


def _key_of(entries: Entries) -> _Key:
    return cast(_Key, serialization.load_pem_private_key(entries["tls.key"], None))


def is_for_cert_manager(obj: Json) -> bool:
    return str(obj.get("apiVersion")).startswith(f"{GROUP}/") or bool({FROM_CERTIFICATE, FROM_SECRET} & {*_notes(obj)})


def reconcile(api: Api) -> None:
    """One pass over the cluster. What is refused, or waits for something else, is left to a later pass."""
    for certificate in api.list(CERTIFICATE):
        with suppress(ApiError, ValueError):  # `cryptography` refuses some names and usages
            _reconcile(api, certificate)
    for obj in _injectable(api):
        with suppress(ApiError):
            if ca := _ca_for(api, obj):
                _inject(api, obj, ca)


def is_issuing(certificate: Json) -> bool:
    conditions = dig(certificate, "status", "conditions", default=[])
    return any((condition["type"], condition["status"]) == ("Issuing", "True") for condition in conditions)


def never_issued(api: Api, objects: Sequence[Json]) -> Iterator[str]:
    """Why a Certificate among these objects would wait for ever."""
    for certificate in (obj for obj in objects if obj["kind"] == "Certificate" and is_for_cert_manager(obj)):
        reference = dig(certificate, "spec", "issuerRef", default={})
        kind = reference.get("kind") or "Issuer"
        title = f"{kind} {reference.get('name')}"
        issuer = next((obj for obj in objects if title_of(obj) == title), None)
        if kind == "ClusterIssuer" and not issuer:
            issuer = api.find(f"{GROUP}/v1/{kind}", str(reference.get("name")))
        if kind == "Issuer" and not issuer:
            issuer = next((obj for obj in api.list(ISSUER) if title_of(obj) == title), None)
        if not issuer:
            yield f"{title_of(certificate)} names the {title}, which nothing makes"
        elif not {"selfSigned", "ca"} & {*dig(issuer, "spec", default={})}:
            yield f"{title_of(certificate)} names the {title}, which is of a type that the stand-in does not know"


def _reconcile(api: Api, certificate: Json) -> None:
    namespace = certificate["metadata"]["namespace"]
    secret = api.find("Secret", certificate["spec"]["secretName"], namespace)
    if not is_issuing(certificate) and _notes(secret).get(_DIGEST) == _digest(certificate["spec"], _entries(secret)):
        return
    spec = api.get(CERTIFICATE, name_of(certificate), namespace)["spec"]  # it must not be older than the Secret
    issuer = api.find(f"{GROUP}/v1/{spec['issuerRef'].get('kind') or 'Issuer'}", spec["issuerRef"]["name"], namespace)
    if issuer is None:
        return
    authority = None
    if "selfSigned" not in issuer["spec"]:
        name = dig(issuer, "spec", "ca", "secretName", default="none")
        authority = _entries(api.find("Secret", name, dig(issuer, "metadata", "namespace", default=NAMESPACE)))
        if not is_pair(authority):
            return
    entries = issued(spec, _entries(secret), authority)
    notes = {ISSUED_FOR: name_of(certificate), _DIGEST: _digest(spec, entries)}
    metadata = merge_values(spec.get("secretTemplate") or {}, {"name": spec["secretName"], "annotations": notes})
    data = {entry: base64.b64encode(pem).decode() for entry, pem in entries.items()}
    kind = {"apiVersion": "v1", "kind": "Secret", "type": dig(secret, "type", default="kubernetes.io/tls")}
    api.apply(kind | {"metadata": metadata, "data": data}, namespace)
    api.patch(certificate, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, subresource="status")


def _digest(spec: Json, entries: Entries) -> str:
    """cert-manager issues anew when the Certificate changes, or someone else writes to its pair."""
    pair = entries.get("tls.crt", b"") + entries.get("tls.key", b"")
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode() + pair).hexdigest()


def _injectable(api: Api) -> Iterator[Json]:
    for kind in (*CONFIGURATION_KINDS, _DEFINITION, _API_SERVICE):
        for item in api.request("GET", api.path(kind), accept=_METADATA).json()["items"] or []:  # CRDs can be large
            if is_for_cert_manager(item) and (obj := api.find(kind, name_of(item))):
                yield obj


def _ca_for(api: Api, obj: Json) -> bytes | None:
    namespace, _, name = (_notes(obj).get(FROM_CERTIFICATE) or _notes(obj).get(FROM_SECRET, "")).partition("/")
    if not name:
        return None
    if FROM_CERTIFICATE in _notes(obj):
        secret = api.get("Secret", api.get(CERTIFICATE, name, namespace)["spec"]["secretName"], namespace)
    elif _notes(secret := api.get("Secret", name, namespace)).get(f"{GROUP}/allow-direct-injection") != "true":
        return None
    return _entries(secret).get("ca.crt")


def _inject(api: Api, obj: Json, ca: bytes) -> None:
    holders = {f"/webhooks/{n}/clientConfig": hook["clientConfig"] for n, hook in enumerate(obj.get("webhooks", []))}
    if conversion := dig(obj, "spec", "conversion", "webhook", "clientConfig"):
        holders["/spec/conversion/webhook/clientConfig"] = conversion
    if obj["kind"] == "APIService":
        holders["/spec"] = obj["spec"]
    bundles = {path: _merged(holder.get("caBundle") or "", ca) for path, holder in holders.items()}
    if stale := {path: bundle for path, bundle in bundles.items() if bundle != holders[path].get("caBundle")}:
        unchanged = {"op": "test", "path": "/metadata/resourceVersion", "value": obj["metadata"]["resourceVersion"]}
        change = [{"op": "add", "path": f"{path}/caBundle", "value": bundle} for path, bundle in stale.items()]
        api.patch(obj, [unchanged, *change], style="json")


def _merged(bundle: str, ca: bytes) -> str:
    """From cert-manager 1.19 on, an earlier CA stays until it expires."""
    certificates = dict.fromkeys(read_bundle(base64.b64decode(bundle) + ca))
    lasting = [each for each in certificates if each.not_valid_after_utc > datetime.now(UTC)]
    return base64.b64encode(b"".join(each.public_bytes(serialization.Encoding.PEM) for each in lasting)).decode()


def _notes(obj: Json | None) -> dict[str, str]:
    return dict(dig(obj, "metadata", "annotations", default={}))


def _entries(secret: Json | None) -> Entries:
    return {entry: base64.b64decode(value or "") for entry, value in dig(secret, "data", default={}).items()}
