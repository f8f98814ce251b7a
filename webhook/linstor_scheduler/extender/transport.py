"""One GET to one LINSTOR controller: its credentials, its redirect to HTTPS, and the limits of its reply."""

from collections.abc import Sequence

import aiohttp
import orjson
from prometheus_client import Counter
from yarl import URL

from linstor_scheduler.bounded_json import parsed_size
from linstor_scheduler.credentials import Credentials
from linstor_scheduler.errors import Unavailable, describe
from linstor_scheduler.raw import Json, text

Query = Sequence[tuple[str, str]]

MAX_REPLY_BYTES = 8 * 2**20
MAX_PARSED_BYTES = 48 * 2**20
MAX_REPLY_ENTRIES = 10_000
_REDIRECTS = (301, 302, 303, 307, 308)

_CALLS = Counter("linstor_scheduler_linstor_calls", "Calls to LINSTOR controllers", ["result"])
ANSWERED, FAILED = _CALLS.labels("answered"), _CALLS.labels("failed")


class Transport:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._redirected: dict[str, URL] = {}
        self._session = aiohttp.ClientSession(
            headers={"User-Agent": "linstor-scheduler", "Accept-Encoding": "identity"},
            auto_decompress=False,  # so that the limit on a reply bounds what it takes in memory
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def get(self, url: str, query: Query) -> list[Json]:
        """The list of named objects at `url`. Raises Unavailable."""
        target = self._redirected.get(url) or URL(url)
        try:
            reply = await self._get(target, query)
            if isinstance(reply, URL):
                # With HTTPS on, LINSTOR's plain port redirects to it and drops the query.
                target = _on_same_host(target, reply)
                reply = await self._get(target, query)
            if isinstance(reply, URL):
                raise Unavailable("it redirects more than once")
        except BaseException:  # a time-out too
            self._redirected.pop(url, None)
            FAILED.inc()
            raise
        self._redirected[url] = target  # so that later calls do not show a token to the plain port
        ANSWERED.inc()
        return reply

    async def _get(self, url: URL, query: Query) -> list[Json] | URL:
        """The entries, or where the controller redirects to."""
        headers, tls = self._credentials.current()
        try:
            async with self._session.get(
                url, params=query, headers=headers, ssl=tls, allow_redirects=False
            ) as response:
                if response.status in _REDIRECTS:
                    return url.join(URL(response.headers.get("Location", "")))
                entries = _entries(await _read(response))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unavailable(describe(error)) from error
        if response.status != 200:
            reason = text(entries[0], "message") if entries else response.reason
            raise Unavailable(f"HTTP {response.status}: {reason!r:.200}")
        if entries is None or not all(text(entry, "name") for entry in entries):
            raise Unavailable("the answer is not a list of named objects")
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
