"""Certificate chains for `localhost`, each with whether an API server trusts it, its pair and its caBundle."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

PEM = serialization.Encoding.PEM
CA = x509.BasicConstraints(ca=True, path_length=None)
HOST = x509.SubjectAlternativeName([x509.DNSName("LocalHost")])
FOR_CLIENTS = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
UNKNOWN = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3.4"), b"\x05\x00")


class Issued(NamedTuple):
    name: str
    key: ec.EllipticCurvePrivateKey
    pem: bytes


def issue(name: str, by: Issued | None, *extensions: x509.ExtensionType, days: int = 1, issuer: str = "") -> Issued:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    by = by or Issued(name, key, b"")
    names = (x509.Name.from_rfc4514_string(text and f"CN={text}") for text in (issuer or by.name, name))
    builder = x509.CertificateBuilder(*names, key.public_key(), 1, now - timedelta(9), now + timedelta(days))
    for extension in extensions:
        builder = builder.add_extension(extension, critical=extension is UNKNOWN)
    return Issued(name, key, builder.sign(by.key, hashes.SHA256()).public_bytes(PEM))


def served(leaf: Issued, *others: Issued) -> trustme.LeafCert:
    key = leaf.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return trustme.LeafCert(key, leaf.pem, [other.pem for other in others])


def under(*issuers: Issued) -> tuple[trustme.LeafCert, bytes]:
    """The first signs the leaf, and the last is the bundle."""
    return served(issue("leaf", issuers[0], HOST), *issuers[:-1]), issuers[-1].pem


def limited_to(domain: str) -> Issued:
    return issue("root", None, CA, x509.NameConstraints([x509.DNSName(domain)], None))


ROOT = issue("root", None, CA)
MIDDLE = issue("middle", ROOT, CA)
SHORT = issue("root", None, x509.BasicConstraints(ca=True, path_length=0))
NAMELESS = issue("", None, CA, issuer="Pepr Ephemeral CA")
ALONE = issue("leaf", None, HOST)
ONLY_SIGNS_DATA = x509.KeyUsage(True, *[False] * 8)
BROKEN = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"

CHAINS = {
    "empty-subjects": (True, served(issue("", NAMELESS, HOST)), NAMELESS.pem),
    "intermediate": (True, *under(MIDDLE, ROOT)),
    "trusted-intermediate": (True, *under(MIDDLE)),
    "trusted-leaf": (True, served(ALONE), ALONE.pem),
    "among-others": (True, under(ROOT)[0], BROKEN + issue("root", None, CA).pem + ROOT.pem),
    "permitted-name": (True, *under(limited_to("localhost"))),
    "another-ca": (False, under(ROOT)[0], SHORT.pem),
    "another-nameless-ca": (False, served(issue("", NAMELESS, HOST)), issue("", None, CA).pem),
    "missing-intermediate": (False, under(MIDDLE)[0], ROOT.pem),
    "sends-its-own-root": (False, under(ROOT, ROOT)[0], SHORT.pem),
    "expired": (False, served(issue("leaf", ROOT, HOST, days=-1)), ROOT.pem),
    "expired-ca": (False, *under(issue("root", None, CA, days=-1))),
    "no-ca": (False, *under(issue("middle", ROOT, HOST), ROOT)),
    "may-not-sign": (False, *under(issue("root", None, CA, ONLY_SIGNS_DATA))),
    "too-long": (False, *under(issue("middle", SHORT, CA), SHORT)),
    "for-clients": (False, served(issue("leaf", ROOT, HOST, FOR_CLIENTS)), ROOT.pem),
    "unknown-extension": (False, served(issue("leaf", ROOT, HOST, UNKNOWN)), ROOT.pem),
    "forbidden-name": (False, *under(limited_to("example.com"))),
    "another-host": (False, served(issue("leaf", ROOT, x509.SubjectAlternativeName([x509.DNSName("a")]))), ROOT.pem),
}
