"""The Secret that a cert-manager Certificate asks for."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import NameOID

from podconform.core.objects import Json, dig

Entries = Mapping[str, bytes]  # of a Secret, decoded
_Key = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey
_CURVES = {384: ec.SECP384R1(), 521: ec.SECP521R1()}
_SECONDS = {"h": 3600, "m": 60, "s": 1}


def is_pair(entries: Entries) -> bool:
    with suppress(KeyError, ValueError):
        return x509.load_pem_x509_certificate(entries["tls.crt"]).public_key() == _key_of(entries).public_key()
    return False


def issued(spec: Json, old: Entries, authority: Entries | None) -> Entries:
    """A Certificate's new Secret. With no authority it signs itself."""
    wanted = spec.get("privateKey") or {}
    key = _key_of(old) if wanted.get("rotationPolicy") == "Never" and is_pair(old) else _new_key(wanted)
    common_name = spec.get("commonName") or spec["secretName"]
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name[:64])])
    issuer = x509.load_pem_x509_certificate(authority["tls.crt"]).subject if authority else subject
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - timedelta(hours=1), now + _lifetime(spec)
    ).add_extension(x509.BasicConstraints(ca=bool(spec.get("isCA")), path_length=None), critical=True)
    names: list[x509.GeneralName] = [x509.DNSName(name) for name in dig(spec, "dnsNames", default=[])]
    names += [x509.IPAddress(ipaddress.ip_address(address)) for address in dig(spec, "ipAddresses", default=[])]
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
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
