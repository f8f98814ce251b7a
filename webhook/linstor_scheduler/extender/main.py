"""The program linstor-scheduler-extender."""

import argparse
import functools
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing

from linstor_scheduler import flags, process
from linstor_scheduler.extender import placement
from linstor_scheduler.extender.controllers import find_controllers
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
    options = parser.parse_args(arguments)
    if not options.timeout:
        parser.error("--timeout must be more than 0")
    return process.run(PROGRAM, functools.partial(_serve, options, score), verbose=options.verbose)


async def _serve(options: argparse.Namespace, score: placement.Score, lifetime: process.Lifetime) -> None:
    controllers = find_controllers(os.environ, allow_plaintext=options.allow_plaintext_credentials)
    api_server = find_api_server(os.environ)
    lookup_seconds = LOOKUP_SHARE * options.timeout
    async with AsyncExitStack() as running:
        start = running.enter_async_context
        await start(listening(options.health_listen, health_endpoints(lifetime)))
        client = await start(aclosing(Client(api_server)))
        linstor = await start(aclosing(Linstor(controllers, options.timeout - lookup_seconds)))
        cache, nodes = StorageCache(client), Mirror(client, NODES, Node.parse)
        mirrors = [*cache.mirrors, nodes]
        await start(process.in_background(follow_all(mirrors)))
        refused = RefusedPods(client, linstor)
        await start(process.in_background(refused.follow()))
        extender = Extender(cache, nodes, linstor, score, options.driver, lookup_seconds, refused)
        verbs = {"/filter": extender.filter, "/preempt": extender.preempt, "/prioritize": extender.prioritize}
        routes = [json_endpoint(path, answer, lifetime, fields=FIELDS) for path, answer in verbs.items()]
        # The scheduler beside us does not wait for readiness, so serve from live reads while the cache fills.
        await start(listening(options.listen, routes))
        await all_filled(mirrors)
        await lifetime.serve_until_stopped()
