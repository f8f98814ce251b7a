"""The kopf handler, and the operator that dispatches reviews to it."""

import asyncio
import copy
import itertools
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, cast

import aiohttp

from linstor_scheduler.admission.decision import Decision
from linstor_scheduler.admission.review import Review
from linstor_scheduler.admission.routing import Router
from linstor_scheduler.errors import CannotStart, describe
from linstor_scheduler.kube.config import ApiServer
from linstor_scheduler.process import in_background
from linstor_scheduler.raw import Json


@contextmanager
def _hidden(*modules: str) -> Iterator[None]:
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent, cast(Any, None)))  # None makes an import fail
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


# kopf imports these clients if they happen to be installed, which costs seconds and tens of megabytes.
with _hidden("kubernetes", "kubernetes_asyncio", "pykube"):
    import kopf

Dispatch = Callable[[Review, float], Awaitable[Json]]

_PODS = {"group": "", "version": "v1", "resource": "pods"}
_current: ContextVar[tuple[Review, float]] = ContextVar("the review in hand, and the seconds left for it")


@asynccontextmanager
async def dispatching(router: Router, server: ApiServer) -> AsyncIterator[Dispatch]:
    """Run kopf, and give the function that has it answer a review within so many seconds.

    kopf takes over SIGTERM and SIGINT while it starts.
    """
    started: asyncio.Future[kopf.WebhookFn] = asyncio.Future()

    async def hand_over(webhook: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        # kopf's own server stops at 1 MiB, restarts to load a certificate and answers 500 to bad input.
        started.set_result(webhook)
        yield {}
        await asyncio.Future()

    async with in_background(_operate(_registry(router, server), hand_over)):
        webhook = await started

        async def dispatch(review: Review, seconds: float) -> Json:
            _current.set((review, seconds))
            return cast(Json, await webhook(cast(Any, _slim(review))))

        yield reusing_answers(dispatch, router)


def reusing_answers(dispatch: Dispatch, router: Router) -> Dispatch:
    """Skip kopf's dispatch, most of a review's CPU, when the cache decides a pod as one that kopf has answered."""
    answers: dict[tuple[object, ...], Json] = {}  # a few dozen at most

    async def reuse(review: Review, seconds: float) -> Json:
        verdict = router.from_cache(review)
        if verdict is None:
            return await dispatch(review, seconds)
        # All that the answer depends on, besides the uid. The patch adds, replaces, or has nothing to change.
        scheduler = review.spec.get("schedulerName")
        present = "schedulerName" in review.spec
        key = (review.api_version, verdict.decision, present, scheduler is None, scheduler == router.scheduler)
        if known := answers.get(key):
            router.record(review, verdict)
            return known | {"response": known["response"] | {"uid": review.uid}}
        reply = await dispatch(review, seconds)
        # The cache may have changed while kopf ran, so keep only an answer that fits the verdict.
        response, routed = reply["response"], verdict.decision is Decision.ROUTED
        if response["allowed"] and "warnings" not in response and ("patch" in response) == routed:
            answers[key] = copy.deepcopy(reply)
        return reply

    return reuse


def _registry(router: Router, server: ApiServer) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()  # unlike the default one, it never logs in with ~/.kube/config

    @kopf.on.mutate("v1", "pods", registry=registry)
    async def route_pod(patch: kopf.Patch, warnings: list[str], **_: Any) -> None:
        review, seconds = _current.get()
        if scheduler := await router.route(review, seconds, warnings):
            patch["spec"] = {"schedulerName": scheduler}

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.AiohttpSession:
        # kopf calls the API only to discover what pods are, once, so these credentials need no renewing.
        headers, tls = server.credentials.current()

        async def name_server(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Any:
            request.server_hostname = server.tls_name
            return await send(request)

        connector = aiohttp.TCPConnector(ssl=tls)
        session = aiohttp.ClientSession(connector=connector, headers=headers, middlewares=[name_server])
        return kopf.AiohttpSession(server=server.url, aiohttp_session=session)

    return registry


async def _operate(registry: kopf.OperatorRegistry, webhook_server: kopf.WebhookServerProtocol) -> None:
    settings = kopf.OperatorSettings()
    settings.admission.server = webhook_server
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.networking.error_backoffs = itertools.repeat(1)
    logging.getLogger("kopf.objects").setLevel(logging.ERROR)
    try:
        # kopf would build its identity from the user's name, which a container's user id does not have.
        identity = cast(Any, "linstor-scheduler-admission")
        await kopf.operator(registry=registry, settings=settings, identity=identity, clusterwide=True, standalone=True)
    except Exception as error:
        raise CannotStart(f"kopf cannot discover the API: {describe(error)}") from error


def _slim(review: Review) -> Json:
    """kopf copies and diffs whatever it is given, so it gets only the one field that the handler may change.

    Its patch also fits the whole pod, because `schedulerName` is present here exactly when it is there.
    """
    name = review.spec.get("schedulerName")
    name = "" if isinstance(name, list | dict) else name  # no name at all, and of any size
    pod = {"spec": {"schedulerName": name} if "schedulerName" in review.spec else {}}
    request = {"uid": review.uid, "operation": "CREATE", "resource": _PODS, "userInfo": {}, "object": pod}
    return {"apiVersion": review.api_version, "kind": "AdmissionReview", "request": request}
