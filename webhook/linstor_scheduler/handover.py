"""The two Helm hooks that take the webhook over from an older chart without missing a pod.

The chart starts temporary webhook pods. `start` points the Service at them, so that the old pods can stop unnoticed.
`finish` removes them once the new Deployment is ready.
"""

import argparse
import asyncio
import json
import logging
import os

import aiohttp

from linstor_scheduler.errors import CannotStart, Unavailable, describe
from linstor_scheduler.kube.config import ApiServer, find_api_server
from linstor_scheduler.raw import Json, field, text

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
ROUTING_SECONDS = 3.0  # for every node's kube-proxy to learn the Service's new endpoints


class Handover:
    """It waits without limit and fails at the first error: the Job has the deadline and the retries."""

    def __init__(self, session: aiohttp.ClientSession, server: ApiServer, namespace: str, temporary: str) -> None:
        self._session, self._server, self._temporary = session, server, temporary
        self._deployments = f"/apis/apps/v1/namespaces/{namespace}/deployments"
        self._services = f"/api/v1/namespaces/{namespace}/services"

    async def start(self, service: Json) -> None:
        await self._wait_until_rolled_out(self._temporary)
        name = text(service, "metadata", "name")
        log.info("Pointing the Service %s at %s", name, self._temporary)
        # Under Helm's own name: Helm 4 refuses to change a field that another manager set, as a rollback must.
        await self._request("PATCH", f"{self._services}/{name}?fieldManager=helm&force=true", service)
        await asyncio.sleep(ROUTING_SECONDS)

    async def finish(self, deployment: str) -> None:
        await self._wait_until_rolled_out(deployment)
        await asyncio.sleep(ROUTING_SECONDS)
        log.info("Removing %s", self._temporary)
        path = f"{self._deployments}/{self._temporary}"
        await self._request("DELETE", f"{path}?propagationPolicy=Foreground")
        # Its pods answer until they are gone, and Helm deletes their account when this hook ends.
        while await self._request("GET", path):
            await asyncio.sleep(POLL_SECONDS)

    async def _wait_until_rolled_out(self, name: str) -> None:
        log.info("Waiting for the Deployment %s", name)
        while not _is_rolled_out(await self._request("GET", f"{self._deployments}/{name}")):
            await asyncio.sleep(POLL_SECONDS)

    async def _request(self, method: str, path: str, applied: Json | None = None) -> Json | None:
        """None if there is no such object."""
        headers, tls = self._server.credentials.current()
        try:
            async with self._session.request(
                method,
                self._server.url + path,
                json=applied,
                headers={**headers, "Content-Type": "application/apply-patch+yaml"} if applied else headers,
                ssl=tls,
                server_hostname=self._server.tls_name,
            ) as response:
                body: Json = await response.json()
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"{method} {path}: {describe(error)}") from error
        if response.status == 404 and not applied:
            return None
        if not response.ok:
            raise Unavailable(f"{method} {path}: HTTP {response.status}: {text(body, 'message')}")
        return body


def _is_rolled_out(deployment: Json | None) -> bool:
    status, wanted = field(deployment, "status"), field(deployment, "spec", "replicas")
    if not status or field(status, "observedGeneration") != field(deployment, "metadata", "generation"):
        return False
    return all(status.get(count, 0) == wanted for count in ("replicas", "updatedReplicas", "availableReplicas"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m linstor_scheduler.handover", description=__doc__)
    parser.add_argument("--namespace", required=True)
    parser.add_argument("--temporary", required=True, help="the temporary Deployment's name")
    step = parser.add_mutually_exclusive_group(required=True)
    step.add_argument("--start", type=json.loads, metavar="SERVICE", help="the Service as the upgrade will leave it")
    step.add_argument("--finish", metavar="DEPLOYMENT", help="the name of the Deployment that stays")
    flags = parser.parse_args()

    async def hand_over() -> None:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30)) as session:
            handover = Handover(session, find_api_server(os.environ), flags.namespace, flags.temporary)
            await (handover.start(flags.start) if flags.start else handover.finish(flags.finish))

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        asyncio.run(hand_over())
    except (CannotStart, Unavailable) as error:
        log.error("%s", error)
        return 1
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
