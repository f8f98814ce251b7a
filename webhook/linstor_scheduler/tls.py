"""Loading PEM text into TLS contexts."""

import json
import os
import re
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_CERTIFICATE = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def as_text(content: bytes) -> str:
    """A credential file as editors save it: UTF-8 or UTF-16, with or without a byte order mark."""
    return content.decode(json.detect_encoding(content), errors="replace")


def load_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Raises ValueError unless both parts are whole and belong together."""
    try:
        with _as_file(_pem(certificate)) as certificate_path, _as_file(_pem(key)) as key_path:
            context.load_cert_chain(certificate_path, key_path, password=_refuse_to_prompt)
    except ssl.SSLError as error:
        cause = error.reason or "incomplete or not PEM"
        raise ValueError(f"the certificate and key are not a usable pair ({cause})") from error


def client_context(ca: bytes | None, certificate: bytes | None, key: bytes | None) -> ssl.SSLContext:
    """Trusts only `ca`, or the system's roots when there is none. Raises ValueError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, a trusted certificate need not be a root
    if ca is None:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=_pem(ca).decode())
        except (ssl.SSLError, ValueError) as error:
            raise ValueError("the CA is not a PEM certificate") from error
    if (certificate is None) != (key is None):
        raise ValueError("a client certificate and its key must be given together")
    if certificate is not None and key is not None:
        load_pair(context, certificate, key)
    return context


def pin(context: ssl.SSLContext, trusted: bytes) -> None:
    """Accept only a server whose certificate is itself in `trusted`, whatever name it bears. Its dates still count."""
    pinned = set(map(ssl.PEM_cert_to_DER_cert, _CERTIFICATE.findall(_pem(trusted).decode())))

    class Pinned(ssl.SSLObject):
        def do_handshake(self) -> None:  # here, so that no request reaches another server
            super().do_handshake()
            if self.getpeercert(binary_form=True) not in pinned:
                raise ssl.SSLCertVerificationError(
                    ssl.SSL_ERROR_SSL, "the certificate is for another name, and is not itself the trusted one"
                )

    context.check_hostname = False
    context.sslobject_class = Pinned


def _pem(content: bytes) -> bytes:
    return as_text(content).encode("ascii", errors="ignore")  # only comments can hold anything else


def _refuse_to_prompt() -> NoReturn:
    raise ValueError("the key is encrypted")


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """The ssl module reads keys only from paths, and the container has nowhere to write."""
    if sys.platform == "linux":
        with os.fdopen(os.memfd_create("pem"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
