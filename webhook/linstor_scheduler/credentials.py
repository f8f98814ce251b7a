"""How we prove who we are to a server, and whom we trust. Files are read at each use, because they rotate."""

import base64
import functools
import json
import logging
import ssl
from dataclasses import dataclass
from pathlib import Path

from linstor_scheduler import tls
from linstor_scheduler.errors import describe
from linstor_scheduler.raw import text

log = logging.getLogger(__name__)

Source = Path | bytes | None


@dataclass
class Credentials:
    """Raises OSError or ValueError when made from bad sources. Later on, the last good ones stay in use."""

    ca: Source = None
    certificate: Source = None
    key: Source = None
    token: Source = None
    user_and_password: tuple[str, str] | None = None
    verify: bool = True

    def __post_init__(self) -> None:
        self._last_good = self._load()

    def current(self) -> tuple[dict[str, str], ssl.SSLContext]:
        """The headers and the TLS context for a request."""
        try:
            self._last_good = self._load()
        except (OSError, ValueError) as error:
            log.warning("Keeping the previous credentials: %s", describe(error))
        return self._last_good

    def _load(self) -> tuple[dict[str, str], ssl.SSLContext]:
        return self._headers(), _context(_read(self.ca), _read(self.certificate), _read(self.key), self.verify)

    def _headers(self) -> dict[str, str]:
        if (content := _read(self.token)) is not None:
            return {"Authorization": f"Bearer {_token(content)}"}
        if self.user_and_password:
            return {"Authorization": "Basic " + base64.b64encode(":".join(self.user_and_password).encode()).decode()}
        return {}


def _token(content: bytes) -> str:
    """The token alone, or in the JSON that LINSTOR writes to auth.json."""
    token = tls.as_text(content).strip()
    if token.startswith("{"):
        try:
            token = text(json.loads(token), "token")
        except (ValueError, RecursionError):
            token = ""
        if not token:
            raise ValueError('a token file that is JSON must be {"token": "..."}')
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("the token must be one line of ASCII text")
    return token


def _read(source: Source) -> bytes | None:
    return source.read_bytes() if isinstance(source, Path) else source


@functools.lru_cache(maxsize=4)  # aiohttp reuses a connection only for the very same context
def _context(ca: bytes | None, certificate: bytes | None, key: bytes | None, verify: bool) -> ssl.SSLContext:
    context = tls.client_context(ca, certificate, key)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
