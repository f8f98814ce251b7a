"""The HTTP that both servers share: listeners, JSON endpoints, probes and metrics."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from typing import cast

import orjson
import prometheus_client
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from linstor_scheduler.bounded_json import SHORT_BYTES, Fields, Selector, parsed_size
from linstor_scheduler.connections import BUFFER_BYTES, Connection, Connections
from linstor_scheduler.errors import BadRequest, CannotStart, TooLarge, describe
from linstor_scheduler.flags import Address
from linstor_scheduler.process import Lifetime
from linstor_scheduler.tls_connection import TlsConnection

log = logging.getLogger(__name__)

# The API server takes objects of up to 3 MiB, and JSON escaping makes them up to six times larger.
MAX_BODY_BYTES = 20 * 2**20
MAX_PARSED_BYTES = 64 * 2**20
LARGE_BODY_BYTES, LARGE_PARSED_BYTES = 256 * 2**10, 2 * 2**20  # past either, a request waits for its turn
WHOLE_BODY_BYTES = 16 * 2**10  # up to here, selecting fields would save nothing
READ_SECONDS = 30  # the longest that an API server waits for a webhook
HANG_UP_SECONDS = 1
_TRY_AGAIN = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 0\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"

_connections = Connections()  # one for all listeners, as the memory is
_CONNECTION = web.RequestKey("connection", Connection)
_BYTES_READ = web.RequestKey("bytes read", int)

LATENCY = prometheus_client.Histogram(
    "linstor_scheduler_request_duration_seconds",
    "Time taken to answer a request",
    ["path"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
REFUSED = prometheus_client.Counter("linstor_scheduler_refused_requests", "Malformed or oversized requests", ["code"])


def json_endpoint(
    path: str,
    answer: Callable[[object, web.Request], Awaitable[object]],
    lifetime: Lifetime,
    *,
    fields: Fields | None = None,
    max_parsed_bytes: int = MAX_PARSED_BYTES,
) -> web.RouteDef:
    """A POST route that passes the parsed body to `answer`, which may raise BadRequest.

    Name the `fields` that `answer` reads, and the rest of a large body takes no memory to parse.
    """
    latency = LATENCY.labels(path)
    selector = Selector(fields) if fields else None

    async def handle(request: web.Request) -> web.Response:
        started = time.perf_counter()
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            return _refuse(request, 415, "the body must not be compressed")
        try:
            reply = _encode(await answer(await _read_json(request, selector, max_parsed_bytes), request))
        except TooLarge as error:
            return _refuse(request, 413, str(error))
        except BadRequest as error:
            return _refuse(request, 400, str(error))
        except web.HTTPRequestTimeout:
            return _refuse(request, 408, f"the body could not be read within {READ_SECONDS} s")
        response = web.Response(body=reply, content_type="application/json")
        if lifetime.draining:
            response.force_close()  # moves a keep-alive caller to another replica while we still answer
        latency.observe(time.perf_counter() - started)
        return response

    return web.post(path, handle)


def health_endpoints(lifetime: Lifetime) -> list[web.RouteDef]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if lifetime.ready:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="stopping\n" if lifetime.draining else "filling the cache\n")

    async def metrics(_: web.Request) -> web.Response:
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=prometheus_client.generate_latest(), headers={"Content-Type": content_type})

    return [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]


@asynccontextmanager
async def listening(
    address: Address, routes: Iterable[web.RouteDef], tls: ssl.SSLContext | None = None, *, callers_retry: bool = False
) -> AsyncIterator[None]:
    """Serve for the length of the block, then finish the requests in flight."""
    application = web.Application(middlewares=[_account])
    application.add_routes(routes)
    runner = web.AppRunner(
        application,
        access_log=None,
        shutdown_timeout=10,
        auto_decompress=False,
        read_bufsize=BUFFER_BYTES,
        handler_cancellation=True,  # so that a dropped connection's memory goes with it
    )
    logging.getLogger("aiohttp.server").addFilter(_without_client_traceback)
    await runner.setup()

    def connect() -> asyncio.BaseProtocol:
        assert runner.server is not None
        connection = Connection(_connections, runner.server())
        return TlsConnection(connection, tls) if tls else connection

    try:
        try:
            loop = asyncio.get_running_loop()
            server = await loop.create_server(connect, address.host or None, address.port, backlog=1024)
        except (OSError, UnicodeError) as error:
            raise CannotStart(f"cannot listen on {address}: {describe(error)}") from error
        with closing(server):
            yield
    finally:
        if callers_retry and runner.server:
            await _send_idle_callers_away(runner.server)
        await runner.cleanup()


async def _send_idle_callers_away(server: web.Server) -> None:
    """Answer each idle connection's next request in advance, as one may be on its way.

    The API server repeats a call that gets this answer, but not one whose connection just closes.
    """
    told = []
    for transport in filter(None, [handler.transport for handler in server.connections]):
        connection = cast(Connection, transport.get_protocol())
        if not (transport.is_closing() or connection.answering or connection.closing):
            connection.closing = True
            transport.write(_TRY_AGAIN)
            told.append(transport)
    # Were we to hang up first, a request that then arrived would be reset before its caller read the answer.
    deadline = time.monotonic() + HANG_UP_SECONDS
    while time.monotonic() < deadline and any(handler.transport in told for handler in server.connections):
        await asyncio.sleep(0.01)


@web.middleware
async def _account(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Send the response, and only then give back the memory that the request was counted for."""
    if request.transport is None or request.transport.is_closing():
        raise asyncio.CancelledError  # as aiohttp is about to, since the caller has gone
    connection = request[_CONNECTION] = cast(Connection, request.transport.get_protocol())
    try:
        try:
            response = await handler(request)
        except web.HTTPException as error:  # a wrong path or method
            response = web.Response(status=error.status, body=error.body, headers=error.headers)
        connection.unanswered -= _size(request)
        # What is left is chunk framing or pipelined requests, which must not pile up uncounted.
        # Closing is also the only way to free the buffers of a large request.
        if connection.large or connection.unanswered > BUFFER_BYTES or not request.content.is_eof():
            connection.closing = True
            response.force_close()
        connection.sending(response.content_length or 0)
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write_eof()
        if isinstance(response, web.Response):
            response.body = None  # aiohttp keeps the last response for as long as its connection
        return response
    finally:
        connection.answering = False
        _connections.release(connection, keep=connection.unanswered)


def _size(request: web.Request) -> int:
    """The bytes that a request took to send, without those of a body that nobody read."""
    head = len(f"{request.method} {request.raw_path} HTTP/1.1\r\n\r\n")
    head += sum(len(name) + len(value) + len(": \r\n") for name, value in request.raw_headers)
    # aiohttp keeps the last head too, so a large one stays counted.
    return (head if head <= BUFFER_BYTES else 0) + int(request.get(_BYTES_READ, 0))


async def _read_json(request: web.Request, selector: Selector | None, max_parsed_bytes: int) -> object:
    connection = request[_CONNECTION]
    # A short body that came with its head waits for nothing, so it is spared the cost of a timer.
    at_hand = request.content.is_eof() and request.content.total_bytes <= SHORT_BYTES
    try:
        async with nullcontext() if at_hand else asyncio.timeout(READ_SECONDS):
            body: bytes | bytearray = await _read_body(request, connection)
            if selector and len(body) > WHOLE_BODY_BYTES:
                body = selector.select(body)
            size = parsed_size(body)
            if size > max_parsed_bytes:
                raise TooLarge(f"parsing the body would take more than {max_parsed_bytes // 2**20} MiB")
            if size > LARGE_PARSED_BYTES:
                await _connections.take_turn(connection)
        connection.answering = True
        _connections.hold(connection, size)
        return orjson.loads(body)
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except (orjson.JSONDecodeError, web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
        raise BadRequest(f"the body is not JSON: {describe(error)}") from error


async def _read_body(request: web.Request, connection: Connection) -> bytearray:
    body = bytearray()
    while max(len(body), request.content_length or 0) <= MAX_BODY_BYTES:
        if len(body) > LARGE_BODY_BYTES:  # by what has come, since announcing a large body costs a caller nothing
            await _connections.take_turn(connection)
        if not (chunk := await request.content.readany()):
            request[_BYTES_READ] = len(body)
            return body
        body += chunk
    raise TooLarge(f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB")


def _encode(reply: object) -> bytes:
    try:
        return orjson.dumps(reply)
    except orjson.JSONEncodeError as error:  # it writes fewer levels than it reads
        raise BadRequest(f"a part of the body cannot be sent back: {describe(error)}") from error


def _refuse(request: web.Request, status: int, reason: str) -> web.Response:
    log.warning("Refused a request from %s: %s", request.remote, reason)
    REFUSED.labels(status).inc()
    return web.Response(status=status, text=f"{reason}\n")


def _without_client_traceback(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each caller that does not speak HTTP."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError | web.RequestPayloadError):
        record.msg, record.args, record.exc_info = "Refused a request: %.200s", (describe(error),), None
    return True
