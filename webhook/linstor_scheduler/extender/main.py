"""The program linstor-scheduler-extender."""

import argparse
import asyncio
import functools
import os
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing

from linstor_scheduler import flags, process
from linstor_scheduler.errors import CannotStart, Unavailable
from linstor_scheduler.extender import health, placement
from linstor_scheduler.extender.controllers import find_controllers
from linstor_scheduler.extender.events import PlacedPods
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.nodes import Node
from linstor_scheduler.extender.protocol import FIELDS
from linstor_scheduler.extender.requeue import RefusedPods
from linstor_scheduler.extender.server import Extender
from linstor_scheduler.kube.cache import StorageCache
from linstor_scheduler.kube.client import NODES, Client
from linstor_scheduler.kube.config import find_api_server
from linstor_scheduler.kube.mirror import Mirror, all_filled, follow_all
from linstor_scheduler.serving import health_endpoints, json_endpoint, listening

PROGRAM = "linstor-scheduler-extender"
LOOKUP_SHARE = 0.2  # of the time-out, for live reads from Kubernetes; the rest is LINSTOR's


def main(arguments: Sequence[str] | None = None, *, score: placement.Score = placement.score) -> int:
    purpose = "Tell kube-scheduler which nodes reach a pod's LINSTOR volumes, and which hold their data."
    parser = flags.Flags(PROGRAM, purpose, listen="0.0.0.0:8099", health_listen="0.0.0.0:8098")
    timeout = "answer within this time; keep it below the scheduler's httpTimeout"
    parser.add("timeout", timeout, default="2.5", type=flags.seconds, metavar="SECONDS")
    plaintext = "send LINSTOR's token or password to an http:// controller too"
    parser.add_switch("allow-plaintext-credentials", plaintext, default=False)
    parser.add_switch("check", "only call LINSTOR, and exit with 1 if it gives no usable answer", default=False)
    options = parser.parse_args(arguments)
    if not options.timeout:
        parser.error("--timeout must be more than 0")
    work = functools.partial(_check, options) if options.check else functools.partial(_serve, options, score)
    try:
        return process.run(PROGRAM, work, verbose=options.verbose)
    except Unavailable as error:
        print(f"{PROGRAM}: pods would be placed blind: LINSTOR's {error}", file=sys.stderr)
        return 1


def _linstor(options: argparse.Namespace) -> aclosing[Linstor]:
    controllers = find_controllers(os.environ, allow_plaintext=options.allow_plaintext_credentials)
    return aclosing(Linstor(controllers, (1 - LOOKUP_SHARE) * options.timeout))


async def _check(options: argparse.Namespace, _: process.Lifetime) -> None:
    async with _linstor(options) as linstor:
        try:
            print(await health.check(linstor))
        except asyncio.CancelledError:  # by a signal, which must not pass for a success
            raise CannotStart("the check was interrupted") from None


async def _serve(options: argparse.Namespace, score: placement.Score, lifetime: process.Lifetime) -> None:
    async with AsyncExitStack() as running:
        start = running.enter_async_context
        linstor = await start(_linstor(options))
        client = await start(aclosing(Client(find_api_server(os.environ))))
        await start(listening(options.health_listen, health_endpoints(lifetime)))
        cache, nodes = StorageCache(client), Mirror(client, NODES, Node.parse)
        mirrors = [*cache.mirrors, nodes]
        await start(process.in_background(follow_all(mirrors)))
        refused = RefusedPods(client, linstor)
        await start(process.in_background(refused.follow()))
        placed = PlacedPods(client, cache, nodes, await start(_linstor(options)), options.driver)
        await start(process.in_background(placed.follow()))
        await start(process.in_background(health.follow(linstor)))
        lookup_seconds = LOOKUP_SHARE * options.timeout
        extender = Extender(cache, nodes, linstor, score, options.driver, lookup_seconds, refused, placed)
        verbs = {"/filter": extender.filter, "/preempt": extender.preempt, "/prioritize": extender.prioritize}
        routes = [json_endpoint(path, answer, lifetime, fields=FIELDS) for path, answer in verbs.items()]
        # The scheduler beside us does not wait for readiness, so serve from live reads while the cache fills.
        await start(listening(options.listen, routes))
        await all_filled(mirrors)
        # It turns ready all the same: a scheduler that is blind is better than none.
        problem = await health.problem(linstor)
        await lifetime.serve_until_stopped(problem and f"pods will be placed blind, with no answer from {problem}")
