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
_Pems = tuple[bytes | None, bytes | None, bytes | None]  # the CA, the certificate and the key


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

    def current(self, *, pinned: bool = False) -> tuple[dict[str, str], ssl.SSLContext]:
        """The headers and the TLS context for a request. With `pinned`, the server must show `ca` itself."""
        try:
            self._last_good = self._load()
        except (OSError, ValueError) as error:
            log.warning("Keeping the previous credentials: %s", describe(error))
        headers, pems = self._last_good
        return headers, _context(pems, self.verify, pinned)

    def _load(self) -> tuple[dict[str, str], _Pems]:
        pems = _read(self.ca), _read(self.certificate), _read(self.key)
        _context(pems, self.verify, False)  # raises if they are bad
        return self._headers(), pems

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


@functools.lru_cache(maxsize=6)  # aiohttp reuses a connection only for the very same context
def _context(pems: _Pems, verify: bool, pinned: bool) -> ssl.SSLContext:
    context = tls.client_context(*pems)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif pinned and (ca := pems[0]):
        tls.pin(context, ca)
    return context
