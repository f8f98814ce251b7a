"""The HTTP that both servers share: listeners, JSON endpoints, probes and metrics."""

import logging
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

import orjson
import prometheus_client
from aiohttp import web
from aiohttp.http import HttpProcessingError

from linstor_scheduler.errors import BadRequest, CannotStart, describe
from linstor_scheduler.flags import Address
from linstor_scheduler.process import Lifetime

log = logging.getLogger(__name__)

# The API server takes objects of up to 3 MiB, and JSON escaping makes them up to six times larger.
MAX_BODY_BYTES = 20 * 2**20

LATENCY = prometheus_client.Histogram(
    "linstor_scheduler_request_duration_seconds",
    "Time taken to answer a request",
    ["path"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
REFUSED = prometheus_client.Counter("linstor_scheduler_refused_requests", "Malformed or oversized requests", ["code"])


def json_endpoint(
    path: str, answer: Callable[[object, web.Request], Awaitable[object]], lifetime: Lifetime
) -> web.RouteDef:
    """A POST route that passes the parsed body to `answer`, which may raise BadRequest."""
    latency = LATENCY.labels(path)

    async def handle(request: web.Request) -> web.Response:
        started = time.perf_counter()
        try:
            reply = await answer(await _read_json(request), request)
        except web.HTTPRequestEntityTooLarge:
            return _refuse(request, 413, f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB")
        except BadRequest as error:
            return _refuse(request, 400, str(error))
        response = web.Response(body=orjson.dumps(reply), content_type="application/json")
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
    address: Address, routes: Iterable[web.RouteDef], tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serve for the length of the block, then finish the requests in flight."""
    application = web.Application(client_max_size=MAX_BODY_BYTES)
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=10)
    logging.getLogger("aiohttp.server").addFilter(_without_client_traceback)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls, backlog=1024).start()
        except (OSError, UnicodeError) as error:
            raise CannotStart(f"cannot listen on {address}: {describe(error)}") from error
        yield
    finally:
        await runner.cleanup()


async def _read_json(request: web.Request) -> object:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
    try:
        return orjson.loads(await request.read())
    except (orjson.JSONDecodeError, web.RequestPayloadError, ConnectionError) as error:
        raise BadRequest(f"the body is not JSON: {describe(error)}") from error


def _refuse(request: web.Request, status: int, reason: str) -> web.Response:
    log.warning("Refused a request from %s: %s", request.remote, reason)
    REFUSED.labels(status).inc()
    return web.Response(status=status, text=f"{reason}\n")


def _without_client_traceback(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each caller that does not speak HTTP."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError | web.RequestPayloadError):
        record.msg, record.args, record.exc_info = "Refused a request: %.200s", (describe(error),), None
    return True
