"""The program linstor-scheduler-admission."""

import argparse
import functools
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

from linstor_scheduler import flags, process
from linstor_scheduler.admission import decision
from linstor_scheduler.admission.certificate import ServingCertificate
from linstor_scheduler.admission.handler import dispatching
from linstor_scheduler.admission.routing import Router
from linstor_scheduler.admission.server import mutate_endpoint
from linstor_scheduler.kube.cache import StorageCache
from linstor_scheduler.kube.client import Client
from linstor_scheduler.kube.config import find_api_server
from linstor_scheduler.kube.mirror import all_filled, follow_all
from linstor_scheduler.serving import health_endpoints, listening

PROGRAM = "linstor-scheduler-admission"


def main(arguments: Sequence[str] | None = None, *, decide: decision.Decide = decision.decide) -> int:
    options = _flags().parse_args(arguments)
    serve = functools.partial(_serve, options, decide)
    return process.run(PROGRAM, serve, verbose=options.verbose, shutdown_delay=options.shutdown_delay)


def _flags() -> flags.Flags:
    purpose = "Give pods that use LINSTOR storage to the LINSTOR scheduler."
    parser = flags.Flags(PROGRAM, purpose, listen="0.0.0.0:8080", health_listen="0.0.0.0:8081")
    parser.add("tls-cert-file", "the serving certificate, as PEM", required=True, type=Path, metavar="FILE")
    parser.add("tls-key-file", "its key, as PEM", required=True, type=Path, metavar="FILE")
    parser.add("scheduler", "the schedulerName to set", default="linstor", type=flags.name, metavar="NAME")
    parser.add_switch("reload-certificate", "has no effect: a new certificate is always served", default=True)
    parser.add("shutdown-delay", "keep serving after SIGTERM", default="5", type=flags.seconds, metavar="SECONDS")
    return parser


async def _serve(options: argparse.Namespace, decide: decision.Decide, lifetime: process.Lifetime) -> None:
    api_server = find_api_server(os.environ)
    certificate = ServingCertificate(options.tls_cert_file, options.tls_key_file)
    async with AsyncExitStack() as running:
        start = running.enter_async_context
        await start(listening(options.health_listen, health_endpoints(lifetime)))
        await start(process.in_background(certificate.follow()))
        cache = StorageCache(await start(aclosing(Client(api_server))))
        await start(process.in_background(follow_all(cache.mirrors)))
        await all_filled(cache.mirrors)
        router = Router(cache, decide, options.driver, options.scheduler)
        running.callback(router.log_routed)
        dispatch = await start(dispatching(router, api_server))
        lifetime.take_signals()  # back from kopf, which would stop at once
        if decide is decision.decide:
            endpoint = mutate_endpoint(dispatch, lifetime)
        else:  # another decision may read any field of the pod
            endpoint = mutate_endpoint(dispatch, lifetime, fields=None)
        await start(listening(options.listen, [endpoint], certificate.listener_context, callers_retry=True))
        await lifetime.serve_until_stopped()
