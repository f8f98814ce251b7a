"""The official client's transport and log-in, corrected where they differ from kubectl's."""

import base64
import math
import ssl
import sys
import threading
import time
import warnings
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import urllib3
import websocket
from kubernetes.client.configuration import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader

from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig
from podconform.common.redaction import register_secret
from podconform.common.text import one_line
from podconform.kube.kubeconfig import Kubeconfig, unusable

_CONNECTIONS = 64  # above the concurrency of any burst
_TOKEN_FILE_SECONDS = 60  # as in kubectl, a token file may be rotated
_OWN_CREDENTIALS = {"token", "username", "client-certificate", "client-certificate-data"}


class Connection:
    def __init__(self, config: Kubeconfig) -> None:
        self._config = config
        self.server: str = config.cluster["server"].rstrip("/")
        self._lock = threading.Lock()
        self._log_in()

    def request(self, method: str, path: str, headers: dict[str, str], **options: Any) -> urllib3.BaseHTTPResponse:
        sent = self._with_identity(headers)
        return self._pool.request(method, self.server + path, headers=sent, **options)

    def websocket(self, path: str, protocol: str, timeout: float) -> websocket.WebSocket:
        """On the socket of an ordinary request: the client's own way knows no impersonation and no SOCKS proxy."""
        response = self.request("GET", "/version", {}, preload_content=False, timeout=timeout)
        carrier: Any = response.connection
        taken, carrier.sock = carrier.sock, None  # before the body's end hands it back to the pool
        response.drain_conn()
        if taken is None:
            raise ConnectionError("it keeps no connection open")
        sent = self._with_identity({"Sec-WebSocket-Protocol": protocol})
        headers = [f"{key}: {value.encode('latin-1').decode()}" for key, value in sent.items()]
        url = self.server.replace("http", "ws", 1) + path
        return websocket.create_connection(url, timeout, socket=taken, header=headers, redirect_limit=0)

    def _with_identity(self, headers: dict[str, str]) -> urllib3.HTTPHeaderDict:
        with self._lock:
            if time.time() >= self._expiry:
                self._log_in()
            credentials = {
                auth["key"]: auth["value"] for auth in self._settings.auth_settings().values() if auth["value"]
            }
        return self._impersonation | headers | credentials

    def _log_in(self) -> None:
        config, settings = self._config, Configuration()
        try:
            user, expiry = _credentials(config)
            KubeConfigLoader(replace(config, user=user).document()).load_and_set(settings)
            self._pool, self._impersonation = _pool(settings, config.cluster.get("proxy-url")), _impersonation(user)
        except Exception as error:  # the loader raises whatever its decoders and providers do
            raise unusable(config.path, error) from None
        if "auth-provider" not in user:  # we renew the others, and the hook reads every setting again on each request
            settings.refresh_api_key_hook = None
        self._settings, self._expiry = settings, expiry
        if not settings.verify_ssl:
            warnings.filterwarnings("ignore", category=urllib3.exceptions.InsecureRequestWarning)
            _warn_once(
                f"{config.path} has insecure-skip-tls-verify, so the certificate of {self.server} is not checked"
            )


@cache
def _warn_once(message: str) -> None:
    print(f"podconform: warning: {one_line(message)}", file=sys.stderr)


def _credentials(config: Kubeconfig) -> tuple[Json, float]:
    """The user with its token file read or its plugin run, and when to do that again."""
    user, expiry = dict(config.user), math.inf
    plugin = user.pop("exec", None)
    if (file := user.pop("tokenFile", None)) and ("token" not in user or Path(file).exists()):
        user["token"], expiry = Path(file).read_text(), time.time() + _TOKEN_FILE_SECONDS
    if plugin and not user.keys() & _OWN_CREDENTIALS:
        status = _run_plugin(plugin, config.cluster)
        user["token"] = status.get("token") or ""
        for theirs, ours in (
            ("clientCertificateData", "client-certificate-data"),
            ("clientKeyData", "client-key-data"),
        ):
            if status.get(theirs):
                user[ours] = base64.b64encode(status[theirs].encode()).decode()
        if status.get("expirationTimestamp"):
            expiry = datetime.fromisoformat(status["expirationTimestamp"]).timestamp() - 10
    if token := str(user.pop("token", "")).strip():
        register_secret(token)
        if not (token.isascii() and token.isprintable()):
            raise CannotTell("its token has a line break, or another character that a header cannot hold")
        user["token"] = token
    return user, expiry


def _run_plugin(plugin: Json, cluster: Json) -> Json:
    """The loader would only log a failure, and go on as an anonymous user."""
    title = f"its exec plugin {dig(plugin, 'command')}"
    provider: Any = ExecProvider
    try:
        status: Json = provider(ConfigNode("exec", plugin), None, ConfigNode("cluster", cluster)).run()
    except OSError as error:
        raise CannotTell(f"{title} cannot be run: {error.strerror}. {plugin.get('installHint') or ''}") from None
    except Exception as error:
        raise CannotTell(f"{title} failed: {str(error).removeprefix('exec: ')}") from None
    if not (dig(status, "token") or dig(status, "clientCertificateData")):
        raise CannotTell(f"{title} gave neither a token nor a certificate")
    return status


def _impersonation(user: Json) -> urllib3.HTTPHeaderDict:
    wanted = {"User": [user.get("as")], "Uid": [user.get("as-uid")], "Group": user.get("as-groups", [])}
    wanted |= {f"Extra-{quote(key, safe='')}": values for key, values in user.get("as-user-extra", {}).items()}
    headers = urllib3.HTTPHeaderDict()
    for name, values in wanted.items():
        for value in filter(None, values):
            headers.add(f"Impersonate-{name}", value.encode().decode("latin-1"))  # so that it is sent as UTF-8
    return headers


def _pool(settings: Configuration, proxy_url: str | None) -> urllib3.PoolManager:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # As in Go: older EKS certificates fail Python 3.13's strict checks, and a CA need not be a root.
    tls.verify_flags = (tls.verify_flags & ~ssl.VERIFY_X509_STRICT) | ssl.VERIFY_X509_PARTIAL_CHAIN
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file, password="")

    transport = Configuration()
    transport.verify_ssl, transport.tls_server_name = settings.verify_ssl, settings.tls_server_name
    transport.host, transport.connection_pool_maxsize = settings.host, _CONNECTIONS
    transport.retries = 0  # a retried POST could create twice
    # As in kubectl, `proxy-url` is always used, and the proxy of HTTPS_PROXY never for loopback.
    transport.no_proxy = "" if proxy_url else ",".join(filter(None, [settings.no_proxy, "localhost,127.0.0.0/8,::1"]))
    if proxy := proxy_url or settings.proxy:
        transport.proxy = proxy.replace("socks5://", "socks5h://")  # the proxy resolves the name
        if proxy.startswith("http") and (login := urllib3.util.parse_url(proxy).auth):
            transport.proxy_headers = urllib3.make_headers(proxy_basic_auth=unquote(login))
    pool: urllib3.PoolManager = RESTClientObject(transport).pool_manager
    pool.connection_pool_kw["ssl_context"] = tls
    return pool
