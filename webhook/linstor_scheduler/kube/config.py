"""Where the API server is: from KUBECONFIG, or else the pod's service account. Never from ~/.kube/config."""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml
from yarl import URL

from linstor_scheduler.credentials import Credentials, Source
from linstor_scheduler.errors import CannotStart, describe
from linstor_scheduler.raw import field, items, text

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class ApiServer:
    url: str
    credentials: Credentials
    tls_name: str | None = None


def find_api_server(environment: Mapping[str, str], service_account: Path = SERVICE_ACCOUNT) -> ApiServer:
    kubeconfig, host = environment.get("KUBECONFIG"), environment.get("KUBERNETES_SERVICE_HOST")
    try:
        if kubeconfig:
            return _from_kubeconfig(kubeconfig)
        if host:
            url = URL.build(scheme="https", host=host, port=int(environment.get("KUBERNETES_SERVICE_PORT", "443")))
            return ApiServer(str(url), Credentials(ca=service_account / "ca.crt", token=service_account / "token"))
    except (OSError, ValueError) as error:
        source = f"KUBECONFIG {kubeconfig}" if kubeconfig else "the pod's service account"
        raise CannotStart(f"cannot use {source}: {describe(error)}") from error
    raise CannotStart("no cluster to read: run in a pod, or set KUBECONFIG")


def _from_kubeconfig(location: str) -> ApiServer:
    path = Path(location)
    if os.pathsep in location and not path.exists():
        raise ValueError("name one file, not a list")
    config = _load(path)
    context = _named(config, "context", text(config, "current-context"))
    cluster = _named(config, "cluster", text(context, "cluster"))
    user = _named(config, "user", text(context, "user")) if text(context, "user") else {}
    if field(user, "exec") or field(user, "auth-provider"):
        raise ValueError("credential plugins are not supported; use a token or a client certificate")
    url = URL(text(cluster, "server"))
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("the cluster's server is not an http or https URL")

    def file(section: object, key: str) -> Source:
        return path.parent / text(section, key) if text(section, key) else None

    def data_or_file(section: object, key: str) -> Source:
        return base64.b64decode(text(section, f"{key}-data")) or file(section, key)

    credentials = Credentials(
        ca=data_or_file(cluster, "certificate-authority"),
        certificate=data_or_file(user, "client-certificate"),
        key=data_or_file(user, "client-key"),
        token=file(user, "tokenFile") or text(user, "token").encode() or None,
        verify=field(cluster, "insecure-skip-tls-verify") is not True,
    )
    return ApiServer(str(url).rstrip("/"), credentials, text(cluster, "tls-server-name") or None)


def _load(path: Path) -> object:
    try:
        return next(filter(None, yaml.safe_load_all(path.read_bytes())), None)
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own message quotes the file, which holds secrets.
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"not valid YAML at line {mark.line + 1}" if mark else "not valid YAML") from None


def _named(config: object, kind: str, name: str) -> object:
    for entry in items(config, f"{kind}s"):
        if text(entry, "name") == name:
            return field(entry, kind)
    raise ValueError(f"it has no {kind} named {name!r}" if name else f"it selects no {kind}")
