"""One GET to one LINSTOR controller: its credentials, its redirect to HTTPS, and the limits of its reply."""

from collections.abc import Sequence

import aiohttp
import orjson
from prometheus_client import Counter
from yarl import URL

from linstor_scheduler.bounded_json import parsed_size
from linstor_scheduler.errors import Unavailable, describe
from linstor_scheduler.extender.controllers import Controllers
from linstor_scheduler.raw import Json, text

Query = Sequence[tuple[str, str]]

MAX_REPLY_BYTES = 8 * 2**20
MAX_PARSED_BYTES = 48 * 2**20
MAX_REPLY_ENTRIES = 10_000
_REDIRECTS = (301, 302, 303, 307, 308)
_NAME_MISMATCHES = (62, 64)  # OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH
_WITHHELD = " (credentials are sent only over TLS: use https://, or --allow-plaintext-credentials)"

_CALLS = Counter("linstor_scheduler_linstor_calls", "Calls to LINSTOR controllers", ["result"])
ANSWERED, FAILED = _CALLS.labels("answered"), _CALLS.labels("failed")


class Transport:
    def __init__(self, controllers: Controllers) -> None:
        self._credentials, self._allow_plaintext = controllers.credentials, controllers.allow_plaintext
        self._redirected: dict[str, URL] = {}
        self._pinned: set[URL] = set()  # origins whose certificate was last seen to bear another name
        self._session = aiohttp.ClientSession(
            headers={"User-Agent": "linstor-scheduler", "Accept-Encoding": "identity"},
            auto_decompress=False,  # so that the limit on a reply bounds what it takes in memory
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def get(self, url: str, query: Query, name_key: str) -> list[Json]:
        """The list at `url`, of objects that each have a `name_key`. Raises Unavailable."""
        target = self._redirected.get(url) or URL(url)
        try:
            reply = await self._get(target, query)
            if isinstance(reply, URL):
                # With HTTPS on, LINSTOR's plain port redirects to it and drops the query.
                target = _on_same_host(target, reply)
                reply = await self._get(target, query)
            if isinstance(reply, URL):
                raise Unavailable("it redirects more than once")
            if reply is None or not all(text(entry, name_key) for entry in reply):
                raise Unavailable("the answer is not a list of named objects")
        except BaseException:  # a time-out too
            self._redirected.pop(url, None)
            FAILED.inc()
            raise
        self._redirected[url] = target
        ANSWERED.inc()
        return reply

    async def _get(self, url: URL, query: Query) -> list[Json] | URL | None:
        """LINSTOR's own certificate is self-signed and names no host, so one for another name is tried as a pin."""
        origin = url.origin()
        pinned = origin in self._pinned
        try:
            try:
                return await self._request(url, query, pinned=pinned)
            except aiohttp.ClientConnectorCertificateError as error:
                if not (pinned or getattr(error.certificate_error, "verify_code", None) in _NAME_MISMATCHES):
                    raise
                if pinned:
                    self._pinned.discard(origin)
                else:
                    self._pinned.add(origin)
                return await self._request(url, query, pinned=not pinned)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unavailable(describe(error)) from error

    async def _request(self, url: URL, query: Query, *, pinned: bool) -> list[Json] | URL | None:
        """The entries, or where the controller redirects to."""
        headers, tls = self._credentials.current(pinned=pinned)
        withheld = bool(headers) and url.scheme != "https" and not self._allow_plaintext
        async with self._session.get(
            url, params=query, headers={} if withheld else headers, ssl=tls, allow_redirects=False
        ) as response:
            if response.status in _REDIRECTS:
                return url.join(URL(response.headers.get("Location", "")))
            entries = _entries(await _read(response))
        if response.status != 200:
            reason = text(entries[0], "message") if entries else response.reason
            advice = _WITHHELD if withheld and response.status in (401, 403) else ""
            raise Unavailable(f"HTTP {response.status}: {reason!r:.200}{advice}")
        return entries


def _on_same_host(asked: URL, location: URL) -> URL:
    """Every call carries the credentials, so a redirect may not leave the host, nor TLS."""
    if location.raw_host != asked.raw_host or location.scheme not in ("https", asked.scheme):
        place = f"{location.scheme}://{location.raw_host}"
        raise Unavailable(f"it redirects to {place!r:.200}, which LS_CONTROLLERS does not name")
    return location.with_user(None).with_query(None)


async def _read(response: aiohttp.ClientResponse) -> bytearray:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if max(len(body), response.content_length or 0) > MAX_REPLY_BYTES:
            raise Unavailable(f"the answer is larger than {MAX_REPLY_BYTES // 2**20} MiB")
    return body


def _entries(body: bytearray) -> list[Json] | None:
    if parsed_size(body) > MAX_PARSED_BYTES:
        raise Unavailable(f"parsing the answer would take more than {MAX_PARSED_BYTES // 2**20} MiB")
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        return None
    if not isinstance(document, list):
        return None
    if len(document) > MAX_REPLY_ENTRIES:
        raise Unavailable(f"the answer has more than {MAX_REPLY_ENTRIES:,} entries")
    return document
