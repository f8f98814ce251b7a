"""The yardstick: an aiohttp webhook that reads the review's uid and returns a constant patch.

It takes the real webhook's flags, so that either can run behind the same configuration.
"""

import argparse
import asyncio
import base64
import json
import ssl

from aiohttp import web


async def serve(options: argparse.Namespace) -> None:
    operations = [{"op": "add", "path": "/spec/schedulerName", "value": options.scheduler}]
    patch = base64.b64encode(json.dumps(operations).encode()).decode()

    async def mutate(request: web.Request) -> web.Response:
        uid = (await request.json())["request"]["uid"]
        response = {"uid": uid, "allowed": True, "patchType": "JSONPatch", "patch": patch}
        return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    application = web.Application(client_max_size=20 * 2**20)
    application.add_routes([web.post("/mutate", mutate), web.get("/healthz", healthy), web.get("/readyz", healthy)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(options.tls_cert_file, options.tls_key_file)
    for address, context in ((options.listen, tls), (options.health_listen, None)):
        if address:
            host, _, port = address.rpartition(":")
            await web.TCPSite(runner, host.strip("[]") or None, int(port), ssl_context=context, backlog=1024).start()
    await asyncio.Future()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tls-cert-file", "-tls-cert-file", required=True)
    parser.add_argument("--tls-key-file", "-tls-key-file", required=True)
    parser.add_argument("--scheduler", "-scheduler", default="linstor")
    parser.add_argument("--listen", "-listen", default="127.0.0.1:8080")
    parser.add_argument("--health-listen", "-health-listen")
    options, _flags_of_the_real_webhook = parser.parse_known_args()
    asyncio.run(serve(options))


if __name__ == "__main__":
    main()
