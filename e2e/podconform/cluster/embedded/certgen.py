"""Stands in for kube-webhook-certgen, which hook Jobs run. It is a pod's program, with only that pod's rights."""

import argparse
import base64
import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import trustme

from podconform.common.objects import Json, dig
from podconform.kube.api import Api, ApiError

NAME = "kube-webhook-certgen"
_LIFETIME = timedelta(days=100 * 365)


def create(api: Api, options: argparse.Namespace) -> None:
    """A Secret that exists is kept, so an upgrade keeps the CA."""
    if api.find("Secret", options.secret_name, options.namespace):
        return
    ca = trustme.CA()
    leaf = ca.issue_cert(*options.host.split(","), not_after=datetime.now(UTC) + _LIFETIME)
    entries = {
        options.ca_name: ca.cert_pem,
        options.cert_name: leaf.cert_chain_pems[0],
        options.key_name: leaf.private_key_pem,
    }
    data = {entry: base64.b64encode(pem.bytes()).decode() for entry, pem in entries.items()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": options.secret_name}, "data": data}
    api.create(secret | {"type": options.secret_type}, options.namespace, manager=NAME)


def patch(api: Api, options: argparse.Namespace) -> None:
    bundle = dig(api.get("Secret", options.secret_name, options.namespace), "data", options.ca_name)
    if not bundle:
        sys.exit(f"the Secret {options.secret_name} has no entry {options.ca_name}")
    kinds = {"Mutating": options.patch_mutating, "Validating": options.patch_validating}
    for kind in (kind for kind, wanted in kinds.items() if wanted and options.webhook_name):
        configuration = api.get(f"{kind}WebhookConfiguration", options.webhook_name)
        for webhook in configuration.get("webhooks", []):
            webhook["clientConfig"]["caBundle"] = bundle
            webhook["failurePolicy"] = options.patch_failure_policy or webhook["failurePolicy"]
        _update(api, configuration)
    if options.apiservice_name:
        service = api.get("apiregistration.k8s.io/v1/APIService", options.apiservice_name)
        service["spec"] |= {"caBundle": bundle, "insecureSkipTLSVerify": False}
        _update(api, service)


def _update(api: Api, obj: Json) -> None:
    """Charts grant `update`, and not `patch`."""
    api.request("PUT", api.path_of(obj), obj, query={"fieldManager": NAME})


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"the stand-in for {NAME}", allow_abbrev=False)
    parser.add_argument("verb", choices=("create", "patch"))
    for flag in ("--namespace", "--secret-name"):
        parser.add_argument(flag, required=True)
    for flag in ("host", "webhook-name", "apiservice-name", "patch-failure-policy", "log-level", "log-format"):
        parser.add_argument(f"--{flag}", default="")
    for flag, default in {"ca-name": "ca", "cert-name": "cert", "key-name": "key", "secret-type": "Opaque"}.items():
        parser.add_argument(f"--{flag}", default=default)
    for flag in ("--patch-mutating", "--patch-validating"):
        parser.add_argument(flag, nargs="?", const=True, default=True, type=lambda word: word[:1] in ("t", "T", "1"))
    return parser.parse_args(arguments)


if __name__ == "__main__":
    chosen = parse_arguments(sys.argv[1:])
    try:
        (create if chosen.verb == "create" else patch)(Api(Path(os.environ["KUBECONFIG"])), chosen)
    except ApiError as error:
        sys.exit(str(error))
