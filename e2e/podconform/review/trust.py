"""Verifies a server's certificates as Go does, and so as an API server does.

OpenSSL and `cryptography`'s own verifier both refuse chains that Go accepts, such as those with empty subjects.
"""

import ipaddress
import re
import ssl
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import ExtendedKeyUsageOID

E = TypeVar("E", bound=x509.ExtensionType)
Certificates = Sequence[x509.Certificate]

_UNREADABLE = (ValueError, x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType)
_FOR_SERVERS = {ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
_MAY_BE_CRITICAL = (
    *(x509.BasicConstraints, x509.KeyUsage, x509.ExtendedKeyUsage, x509.SubjectAlternativeName, x509.NameConstraints),
    *(x509.CertificatePolicies, x509.PolicyConstraints, x509.InhibitAnyPolicy, x509.CRLDistributionPoints),
)


class Untrusted(ssl.SSLCertVerificationError):
    def __init__(self, reason: str) -> None:
        super().__init__(ssl.SSL_ERROR_SSL, f"certificate verify failed: {reason}")
        self.verify_message = reason


class ClientContext(ssl.SSLContext):
    """Its handshake accepts any certificate, for `verified` to judge."""

    trusted: Certificates = ()

    def __init__(self, protocol: int) -> None:
        self.check_hostname, self.verify_mode = False, ssl.CERT_NONE

    def verified(self, sock: ssl.SSLSocket) -> x509.Certificate:
        """The server's certificate, whatever its names. Closes the socket if it raises Untrusted."""
        connection: Any = sock._sslobj  # type: ignore[attr-defined]  # sockets have its method only from Python 3.13
        try:
            chain = [_read(each.public_bytes().encode()) for each in connection.get_unverified_chain()]
            if self.verify_mode == ssl.CERT_NONE:
                verify(chain, self.trusted)
        except Untrusted:
            sock.close()
            raise
        return chain[0]


def read_bundle(pem: bytes) -> list[x509.Certificate]:
    """Like Go, it passes over what it cannot read."""
    found = []
    for block in re.findall(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----", pem):
        with suppress(Untrusted):
            found.append(_read(block))
    return found


def verify(chain: Certificates, trusted: Certificates) -> None:
    """Raises Untrusted unless the first certificate is trusted, or leads through the others to one that is."""
    _verify_path([chain[0]], list(chain[1:]), trusted)


def names_in(certificate: x509.Certificate) -> list[str]:
    """Its host names and addresses. The Common Name does not count."""
    return [str(name.value) for name in _hosts_in(certificate)]


def is_for(certificate: x509.Certificate, host: str) -> bool:
    names = _hosts_in(certificate)
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host)) in names
    host = host.lower().removesuffix(".")
    patterns = {name.value.lower() for name in names if isinstance(name, x509.DNSName)}
    return bool(patterns & {host, re.sub(r"^[^.]+", "*", host)})


def _verify_path(path: list[x509.Certificate], unused: list[x509.Certificate], trusted: Certificates) -> None:
    """`path` ends with the certificate whose issuer is looked for. Each of `unused` is tried once, as they may loop."""
    last = path[-1]
    if flaw := _flaw(last) or (_flaw_as_issuer(last, path[:-1]) if path[1:] else ""):
        raise Untrusted(f"{'its issuer' if path[1:] else 'it'} {flaw}")
    if last in trusted:
        return None
    refusal = Untrusted("it is signed by an unknown authority")
    issuers = [each for each in (*trusted, *unused) if _has_signed(each, last)]
    unused[:] = [each for each in unused if each not in issuers]
    for issuer in issuers:
        try:
            return _verify_path([*path, issuer], unused, trusted)
        except Untrusted as error:
            refusal = error
    raise refusal


def _flaw(certificate: x509.Certificate) -> str:
    if not certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc:
        return "has expired, or is not yet valid"
    if any(each.critical and not isinstance(each.value, _MAY_BE_CRITICAL) for each in certificate.extensions):
        return "has an unknown critical extension"
    if (usages := _extension(certificate, x509.ExtendedKeyUsage)) and not _FOR_SERVERS.intersection(usages):
        return "is not for servers, by its extended key usage"
    return ""


def _flaw_as_issuer(issuer: x509.Certificate, below: Certificates) -> str:
    basic, usage = _extension(issuer, x509.BasicConstraints), _extension(issuer, x509.KeyUsage)
    is_ca = basic.ca if basic else issuer.version == x509.Version.v1 and issuer.subject == issuer.issuer
    if not is_ca or (usage and not usage.key_cert_sign):
        return "may not sign certificates"
    if basic and basic.path_length is not None and len(below) - 1 > basic.path_length:
        return "allows no chain that long"
    if limits := _extension(issuer, x509.NameConstraints):
        for name in (name for certificate in below for name in _hosts_in(certificate)):
            permitted = [_is_within(name, tree) for tree in limits.permitted_subtrees or () if type(tree) is type(name)]
            if any(_is_within(name, tree) for tree in limits.excluded_subtrees or ()) or set(permitted) == {False}:
                return f"may not sign for {name.value}"
    return ""


def _has_signed(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        certificate.verify_directly_issued_by(issuer)
        return not isinstance(certificate.signature_hash_algorithm, hashes.SHA1 | hashes.SHA224 | hashes.MD5)
    return False


def _is_within(name: x509.GeneralName, tree: x509.GeneralName) -> bool:
    if type(tree) is not type(name):
        return False
    if isinstance(name, x509.IPAddress):
        return name.value in tree.value
    host, domain = str(name.value).lower(), str(tree.value).lower()
    return domain in ("", host) or host.endswith(f".{domain.removeprefix('.')}")


def _hosts_in(certificate: x509.Certificate) -> list[x509.GeneralName]:
    names = _extension(certificate, x509.SubjectAlternativeName) or ()
    return [name for name in names if isinstance(name, x509.DNSName | x509.IPAddress)]


def _extension(certificate: x509.Certificate, kind: type[E]) -> E | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)


def _read(pem: bytes) -> x509.Certificate:
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        len(certificate.extensions)  # they are parsed only when asked for
    except _UNREADABLE as error:
        raise Untrusted(f"it cannot be read ({error})") from None
    if certificate.serial_number < 0:
        raise Untrusted("it has a negative serial number")
    return certificate
