"""Each kubeconfig must make us send what kubectl sends, and so must the copy that helm and kubectl get."""

import json
import os
import select
import socket
import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest
import trustme
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from podconform.common import redaction
from podconform.common.errors import CannotTell
from podconform.kube.api import Api, ApiError
from podconform.kube.kubeconfig import read_kubeconfig
from podconform.tools.cache import tool
from podconform.tools.commands import run
from support.loopback import running, write_kubeconfig

AUTHORITY = trustme.CA()
V1 = "client.authentication.k8s.io/v1"
PLUGIN = {"apiVersion": V1, "command": "./plugin", "interactiveMode": "Never", "args": None, "env": None}
IMPERSONATION = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/scope": ["c", "d"]}}
USERS = {
    "token file": {"tokenFile": "token"},
    "token file before token": {"tokenFile": "token", "token": "stale"},
    "token before plugin": {"token": "plain", "exec": PLUGIN | {"command": "absent"}},
    "plugin": {"exec": PLUGIN, "token": ""},
    "certificate": {"client-certificate": "client.pem", "client-key": "client.pem"},
    "password": {"username": "me", "password": "open"},
    "impersonation": {"token": "plain"} | IMPERSONATION,
}


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        seen = [(key.lower(), value) for key, value in self.headers.items()]
        headers = sorted(pair for pair in seen if pair[0].startswith(("authorization", "impersonate")))
        body = json.dumps({"headers": headers, "certificate": bool(self.connection.getpeercert())}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Proxy(StreamRequestHandler):
    """Speaks CONNECT and SOCKS5, and leads to the echo server whatever it is asked for."""

    def handle(self):
        asked = self.request.recv(4096)
        if asked.startswith(b"\x05"):
            self.wfile.write(b"\x05\x00")
            asked = self.request.recv(4096)
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        else:
            while not asked.endswith(b"\r\n\r\n"):
                asked += self.request.recv(4096)
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.server.asked = asked
        with socket.create_connection(("127.0.0.1", self.server.target)) as target:
            peers = {target: self.request, self.request: target}
            while (ready := select.select(list(peers), [], [], 10)[0]) and (data := ready[0].recv(65536)):
                peers[ready[0]].sendall(data)


@pytest.fixture(scope="module")
def port():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.verify_mode = ssl.CERT_OPTIONAL
    AUTHORITY.issue_cert("127.0.0.1", "localhost").configure_cert(tls)
    AUTHORITY.configure_trust(tls)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    with running(server) as port:
        yield port


@pytest.fixture
def write(port, tmp_path, monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", set())
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    AUTHORITY.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    (tmp_path / "token").write_text("from-a-file\n")
    plugin_says(tmp_path, token="from-a-plugin")

    def write(user=None, cluster=None):
        cluster = {"certificate-authority": "ca.pem"} | (cluster or {})
        return write_kubeconfig(tmp_path, f"https://127.0.0.1:{port}", cluster, user or {"token": "plain"})

    return write


def plugin_says(folder, script=None, **status):
    answer = json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status})
    (folder / "plugin").write_text("#!/bin/sh\n" + (script or f"echo '{answer}'"))
    (folder / "plugin").chmod(0o755)


def sent(api):
    return api.request("GET", "/echo").json()


PLAIN = {"headers": [["authorization", "Bearer plain"]], "certificate": False}


@pytest.mark.slow
@pytest.mark.parametrize("user", USERS.values(), ids=USERS)
def test_we_are_the_user_that_kubectl_is(write, user, tmp_path_factory):
    path = write(user)
    ours = sent(Api(path))

    assert ours["headers"] or ours["certificate"]
    for file in (path, read_kubeconfig(path).write(tmp_path_factory.mktemp("copy"))):
        assert json.loads(run([tool("kubectl"), f"--kubeconfig={file}", "get", "--raw=/echo"]).stdout) == ours


@pytest.mark.parametrize(
    "save",
    [
        lambda config: json.dumps(config, indent="\t").encode(),
        lambda config: yaml.safe_dump(config).encode("utf-16"),
        lambda config: f"{yaml.safe_dump(config)}---\n".encode(),
        lambda config: f"current-context: old\n{yaml.safe_dump(config)}".encode(),
    ],
    ids=["tabs", "UTF-16", "trailing marker", "repeated key"],
)
def test_however_it_was_saved(write, save):
    path = write()
    path.write_bytes(save(json.loads(path.read_text())))
    assert sent(Api(path)) == PLAIN


def test_a_pipe_is_read_once(write, tmp_path):
    reader, writer = os.pipe()
    os.write(writer, write(cluster={"certificate-authority": str(tmp_path / "ca.pem")}).read_bytes())
    os.close(writer)
    with os.fdopen(reader):
        assert [sent(Api(Path(f"/dev/fd/{reader}"))) for _ in range(2)] == [PLAIN, PLAIN]


def test_a_named_context(write):
    path = write()
    config = json.loads(path.read_text())
    config["contexts"].append({"name": "other", "context": {"cluster": "test", "namespace": "shop"}})
    path.write_text(json.dumps(config))

    assert (Api(path).namespace, Api(path, "other").namespace) == ("default", "shop")
    assert sent(Api(path, "other"))["headers"] == []
    with pytest.raises(CannotTell, match="no context 'typo'; it has test, other"):
        Api(path, "typo")


@pytest.mark.parametrize(
    ("start", "expected"), [("http://me:p%40ss@", b"Basic bWU6cEBzcw=="), ("socks5://", b"localhost")]
)
def test_proxy_url_is_used_even_for_loopback(write, port, start, expected, monkeypatch):
    monkeypatch.setenv("no_proxy", "localhost")
    proxy = ThreadingTCPServer(("127.0.0.1", 0), Proxy)
    proxy.target, proxy.daemon_threads = port, True
    with running(proxy) as proxy_port:
        cluster = {"server": f"https://localhost:{port}", "proxy-url": f"{start}127.0.0.1:{proxy_port}"}
        assert sent(Api(write(cluster=cluster))) == PLAIN
    assert expected in proxy.asked


def test_a_ca_that_only_strict_checks_refuse_is_trusted(write, tmp_path, monkeypatch):
    """Like those of older EKS clusters, it has no key identifier."""
    model = x509.load_pem_x509_certificate(AUTHORITY.cert_pem.bytes())
    key = serialization.load_pem_private_key(AUTHORITY.private_key_pem.bytes(), None)
    dates = model.not_valid_before_utc, model.not_valid_after_utc
    builder = x509.CertificateBuilder(model.subject, model.subject, key.public_key(), 1, *dates)
    old = builder.add_extension(x509.BasicConstraints(True, None), critical=True).sign(key, hashes.SHA256())
    (tmp_path / "ca.pem").write_bytes(old.public_bytes(serialization.Encoding.PEM))

    def as_in_python_3_13(create=ssl.create_default_context, **options):
        tls = create(**options)
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return tls

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    assert sent(Api(write())) == PLAIN


def test_an_expired_credential_is_renewed(write, tmp_path):
    plugin_says(tmp_path, token="old", expirationTimestamp="2001-01-01T00:00:00Z")
    api = Api(write({"exec": PLUGIN}))
    plugin_says(tmp_path, token="plain")
    assert sent(api) == PLAIN


def test_an_auth_providers_expired_token_is_renewed(write, tmp_path):
    def provider_says(token):
        answer = {"credential": {"access_token": token, "token_expiry": "2001-01-01T00:00:00Z"}}
        plugin_says(tmp_path, f"echo '{json.dumps(answer)}'")

    provider_says("old")
    api = Api(write({"auth-provider": {"name": "gcp", "config": {"cmd-path": str(tmp_path / "plugin")}}}))
    provider_says("plain")
    assert sent(api) == PLAIN


@pytest.mark.parametrize(
    ("script", "change", "message"),
    [
        ("echo log in first >&2; exit 3", {}, "plugin failed: process returned 3. log in first"),
        ("echo hello", {}, "plugin failed: failed to decode"),
        (None, {}, "plugin gave neither a token nor a certificate"),
        (None, {"command": "absent", "installHint": "Get it."}, "exec plugin absent cannot be run: No such .* Get it"),
    ],
)
def test_a_failing_plugin_is_named(write, tmp_path, script, change, message):
    plugin_says(tmp_path, script)
    with pytest.raises(CannotTell, match=message):
        Api(write({"exec": PLUGIN | change}))


def test_a_token_that_cannot_be_sent_is_not_shown(write):
    with pytest.raises(CannotTell, match="token has a line break") as error:
        Api(write({"token": "first-half\nsecond-half"}))
    assert "half" not in str(error.value)


def test_an_unknown_certificate_is_refused_unless_skipped_with_one_warning(write, capsys, recwarn):
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        sent(Api(write(cluster={"certificate-authority": ""})))

    path = write(cluster={"certificate-authority": "", "insecure-skip-tls-verify": True})
    assert [sent(Api(path)) for _ in range(2)] == [PLAIN, PLAIN]
    assert capsys.readouterr().err.count("insecure-skip-tls-verify") == 1
    assert [warning for warning in recwarn if "Insecure" in warning.category.__name__] == []
