"""Flags, KUBECONFIG, the service account and the LS_* variables."""

import base64
import ssl
from contextlib import aclosing

import pytest
import trustme

from linstor_scheduler import flags
from linstor_scheduler.errors import CannotStart, Unavailable
from linstor_scheduler.extender.controllers import find_controllers
from linstor_scheduler.kube.client import CLASSES, Client
from linstor_scheduler.kube.config import find_api_server
from support.fake_api import FakeApi
from support.loopback import write_kubeconfig
from support.scheduler_servers import server_tls
from support.storage_objects import storage_class


def parse(*arguments):
    parser = flags.Flags("server", "", listen=":1", health_listen=":2")
    parser.add("delay", "", type=flags.seconds)
    return parser.parse_args(arguments)


@pytest.mark.parametrize("arguments", [["-driver", "x"], ["-driver=x"], ["--driver", "x"], ["--driver=x"]])
def test_one_dash_or_two(arguments):
    assert parse(*arguments).driver == "x"


def test_switches_and_addresses():
    assert [parse(*given).verbose for given in ([], ["-verbose"], ["-verbose=false"])] == [False, True, False]
    assert [parse("-listen", given).listen for given in (":80", "[::1]:80")] == [("", 80), ("::1", 80)]


@pytest.mark.parametrize(
    "argument", ["-listen=8080", "-listen=:70000", "-verbose=maybe", "-delay=-1", "-delay=nan", "-driver=", "--nope"]
)
def test_bad_flag_is_named_in_one_line(capsys, argument):
    with pytest.raises(SystemExit, match="2"):
        parse(argument)
    (line,) = capsys.readouterr().err.splitlines()
    assert argument.partition("=")[0] in line


async def can_read(server):
    async with aclosing(Client(server)) as client:
        return await client.get(CLASSES, "replicated") is not None


@pytest.mark.parametrize("form", ["file", "data"])
async def test_kubeconfig_with_a_client_certificate(tmp_path, form):
    def given(key, pem):
        if form == "data":
            return {f"{key}-data": base64.b64encode(pem.bytes()).decode()}
        pem.write_to_path(tmp_path / key)
        return {key: key}

    ca = trustme.CA()
    tls, client = server_tls(ca), ca.issue_cert("client.example")
    tls.verify_mode = ssl.CERT_REQUIRED
    ca.configure_trust(tls)
    user = given("client-certificate", client.cert_chain_pems[0]) | given("client-key", client.private_key_pem)
    with FakeApi([storage_class("replicated")], tls) as api:
        path = write_kubeconfig(tmp_path, api.url, given("certificate-authority", ca.cert_pem), user)
        assert await can_read(find_api_server({"KUBECONFIG": str(path)}))

        write_kubeconfig(tmp_path, api.url, given("certificate-authority", trustme.CA().cert_pem), user)
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            await can_read(find_api_server({"KUBECONFIG": str(path)}))


async def test_service_account(tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("secret")
    assert find_api_server({"KUBERNETES_SERVICE_HOST": "::1"}, tmp_path).url == "https://[::1]"
    with FakeApi([storage_class("replicated")], server_tls(ca)) as api:
        api.token = "secret"
        environment = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(api.server_address[1])}
        server = find_api_server(environment, tmp_path)
        (tmp_path / "token").write_text("")  # half-written: the last good one stays
        assert await can_read(server)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_kubeconfig_as_people_save_it(tmp_path, encoding):
    path = write_kubeconfig(tmp_path, "http://127.0.0.1:1/", user={"token": "secret"})
    path.write_bytes(f"# mine\r\n---\r\n---\r\n{path.read_text()}\r\n".encode(encoding))
    server = find_api_server({"KUBECONFIG": str(path)})
    assert (server.url, server.credentials.current()[0]) == ("http://127.0.0.1:1", {"Authorization": "Bearer secret"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        ("", "selects no context"),
        ("current-context: gone", "no context named 'gone'"),
        ("token: [secret\nx: y", "not valid YAML at line 2"),
        ({"exec": {"command": "login"}}, "plugins are not supported"),
        ({"token": "secret\nline"}, "one line"),
        ({"client-key-data": "c2VjcmV0"}, "together"),
    ],
)
def test_bad_kubeconfig_is_explained_without_its_secrets(tmp_path, content, message):
    path = tmp_path / "kubeconfig"
    if isinstance(content, dict):
        write_kubeconfig(tmp_path, "http://127.0.0.1:1", user=content)
    elif content is not None:
        path.write_text(content)
    with pytest.raises(CannotStart, match=message) as failure:
        find_api_server({"KUBECONFIG": str(path)})
    assert "secret" not in str(failure.value).replace(str(path), "")


@pytest.mark.parametrize(
    ("given", "urls"),
    [
        ("", ["http://localhost:3370"]),
        ("a, b:1,", ["http://a:3370", "http://b:1"]),
        ("http://a/,https://b", ["http://a:3370", "https://b:3371"]),
        ("linstor://a,linstor+ssl://b,LINSTOR+SSL://c:2", ["http://a:3370", "https://b:3371", "https://c:2"]),
        ("https://a:443/linstor/,http://b:80", ["https://a/linstor", "http://b"]),
        ("[::1],[::1]:1", ["http://[::1]:3370", "http://[::1]:1"]),
    ],
)
def test_controller_forms(given, urls):
    assert find_controllers({"LS_CONTROLLERS": given}).urls == urls


def test_tls_material_makes_https_the_default():
    environment = {"LS_CONTROLLERS": "a,linstor://b,http://c", "LS_ROOT_CA": trustme.CA().cert_pem.bytes().decode()}
    assert find_controllers(environment).urls == ["https://a:3371", "https://b:3371", "http://c:3370"]


def test_token_wins_over_user_and_password(tmp_path):
    basic = {"LS_USERNAME": "user", "LS_PASSWORD": "word"}
    assert find_controllers(basic).credentials.current()[0] == {"Authorization": "Basic dXNlcjp3b3Jk"}
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    both = basic | {"LS_BEARER_TOKEN_FILE": str(tmp_path / "token")}
    assert find_controllers(both).credentials.current()[0] == {"Authorization": "Bearer secret"}


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"LS_CONTROLLERS": "ftp://a"}, "'ftp://a'; expected"),
        ({"LS_CONTROLLERS": "a:port"}, "'a:port'; expected"),
        ({"LS_CONTROLLERS": "http://"}, "expected"),
        ({"LS_CONTROLLERS": "http://user:word@a"}, "set LS_USERNAME"),
        ({"LS_ROOT_CA": "a path, not PEM"}, "not a PEM certificate"),
        ({"LS_USER_KEY_FILE": "no-such-file"}, "no-such-file"),
        ({"LS_USER_CERTIFICATE": "x", "LS_USER_KEY": "y"}, "not a usable pair"),
    ],
)
def test_bad_linstor_variables(environment, message):
    with pytest.raises(CannotStart, match=message):
        find_controllers(environment)
