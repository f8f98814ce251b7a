"""The serving certificate, swapped without a restart or a dropped connection."""

import asyncio
import logging
import ssl
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from prometheus_client import Counter, Gauge

from linstor_scheduler import tls
from linstor_scheduler.errors import CannotStart, describe

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25

EXPIRY = Gauge("linstor_scheduler_certificate_expiry_timestamp_seconds", "When the certificate being served expires")
_RELOADS = Counter("linstor_scheduler_certificate_reloads", "Changes of the certificate files", ["result"])
LOADED, REJECTED = _RELOADS.labels("loaded"), _RELOADS.labels("rejected")


class ServingCertificate:
    def __init__(self, certificate: Path, key: Path) -> None:
        self._paths = certificate, key
        self._seen: tuple[bytes, bytes] | None = None
        try:
            self._seen = self._read()
            self._serve(*_load(*self._seen))
        except (OSError, ValueError) as error:
            raise CannotStart(f"cannot serve {certificate} with {key}: {describe(error)}") from error
        # The listener keeps this context for ever, and each handshake moves on to the newest one.
        # Reloading a context in use instead would leave it broken after a mismatched pair.
        self.listener_context = self._newest
        self.listener_context.sni_callback = self._choose

    async def follow(self) -> None:
        """Poll by content: the kubelet swaps symbolic links, and other writers may keep the size and the time."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self.refresh()

    def refresh(self) -> None:
        previous, self._seen = self._seen, None
        try:
            self._seen = self._read()
            if self._seen == previous:
                return
            context, leaf = _load(*self._seen)
            if leaf.not_valid_after_utc < min(datetime.now(UTC), self._expiry):
                raise ValueError("the new one has expired")
        except (OSError, ValueError) as error:
            if self._seen != previous:
                REJECTED.inc()
                log.warning("Keeping the last good certificate: %s", describe(error))
        else:
            self._serve(context, leaf)
            LOADED.inc()

    def _read(self) -> tuple[bytes, bytes]:
        return self._paths[0].read_bytes(), self._paths[1].read_bytes()

    def _serve(self, context: ssl.SSLContext, leaf: x509.Certificate) -> None:
        self._newest, self._expiry = context, leaf.not_valid_after_utc
        EXPIRY.set(self._expiry.timestamp())
        log.info("Serving certificate %x, which expires at %s", leaf.serial_number, self._expiry)

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object) -> None:
        connection.context = self._newest


def _load(certificate: bytes, key: bytes) -> tuple[ssl.SSLContext, x509.Certificate]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_pair(context, certificate, key)
    return context, x509.load_pem_x509_certificate(certificate)
