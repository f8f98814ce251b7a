"""Fail-over, time-outs, credentials and limits of the LINSTOR client."""

import asyncio
import gzip
import ssl
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from linstor_scheduler.errors import CannotStart, Unavailable
from linstor_scheduler.extender.controllers import find_controllers
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.nodes import Node
from linstor_scheduler.extender.replicas import VolumeId
from podconform_fixtures.linstor_simulator.state import parse_state
from support.loopback import free_port
from support.scheduler_servers import server_tls, simulator

HEALTHY = {"nodes": {"node-a": "ONLINE"}, "resources": {"data": {"node-a": {}}, "other": {"node-a": {}}}}


def client(*controllers, seconds=30, allow_plaintext=False, **environment):
    environment |= {"LS_CONTROLLERS": ",".join(controllers)}
    return aclosing(Linstor(find_controllers(environment, allow_plaintext=allow_plaintext), seconds))


async def echo(request):
    return web.json_response([{"name": request.headers.get("Authorization", "nobody")}])


@pytest.mark.parametrize("fault", ["down", "errors", "slow"])
async def test_fails_over_and_stays_with_the_controller_that_answers(fault):
    with simulator() as broken, simulator() as healthy:
        broken.replace(parse_state({"fault": fault}))
        healthy.replace(parse_state(HEALTHY))
        async with client(f"127.0.0.1:{free_port()}", broken.address, healthy.address, seconds=2) as linstor:
            report = await linstor.report(["data"])
            assert [entry["name"] for entry in report.nodes + report.resources] == ["node-a", "data"]
            tried = broken.calls
            await linstor.report(["data"])
        assert (broken.calls, healthy.calls) == (tried, 4)
        assert tried > 0


async def test_after_a_time_out_the_wait_is_short_until_an_answer_comes():
    with simulator() as controller:
        controller.replace(parse_state(HEALTHY | {"fault": "slow"}))
        async with client(controller.address, seconds=0.5) as linstor:
            for reason in ("no answer in time", "still no answer"):
                with pytest.raises(Unavailable, match=reason):
                    await linstor.report([])
            controller.replace(parse_state(HEALTHY))
            await asyncio.gather(*linstor._nodes._asking.values())
            controller.replace(parse_state(HEALTHY | {"fault": "slow"}))
            with pytest.raises(Unavailable, match="no answer in time"):
                await linstor.report([])


@pytest.mark.parametrize("form", ["", "_FILE"])
async def test_mutual_tls(tmp_path, form):
    ca = trustme.CA()
    tls, user = server_tls(ca), ca.issue_cert("extender.example")
    tls.verify_mode = ssl.CERT_REQUIRED
    ca.configure_trust(tls)
    pems = {
        "LS_ROOT_CA": ca.cert_pem,
        "LS_USER_CERTIFICATE": user.cert_chain_pems[0],
        "LS_USER_KEY": user.private_key_pem,
    }
    for name, pem in pems.items():
        pem.write_to_path(tmp_path / name)
    environment = {name + form: str(tmp_path / name) if form else pem.bytes().decode() for name, pem in pems.items()}
    with simulator(tls) as controller:
        controller.replace(parse_state(HEALTHY))
        async with client(controller.address, **environment) as linstor:
            assert (await linstor.report([])).nodes
        async with client(controller.address, LS_ROOT_CA=ca.cert_pem.bytes().decode()) as anonymous:
            with pytest.raises(Unavailable):
                await anonymous.report([])


async def test_token_is_read_for_every_call(tmp_path):
    token = tmp_path / "token"
    token.write_text("first")
    options = {"allow_plaintext": True, "LS_BEARER_TOKEN_FILE": str(token)}
    async with RawTestServer(echo) as server, client(str(server.make_url("")), **options) as it:
        assert (await it.report([])).nodes == [{"name": "Bearer first"}]
        token.write_text("second")
        assert (await it.report([])).nodes == [{"name": "Bearer second"}]


@pytest.mark.parametrize("variable", ["LS_BEARER_TOKEN_FILE", "LS_USERNAME"])
async def test_no_credential_goes_out_without_tls(tmp_path, variable):
    (tmp_path / "token").write_text("secret")
    environment = {variable: str(tmp_path / "token")}
    async with RawTestServer(echo) as server, client(str(server.make_url("")), **environment) as linstor:
        assert (await linstor.report([])).nodes == [{"name": "nobody"}]
    with simulator(token="secret") as controller:
        async with client(controller.address, **environment) as linstor:
            with pytest.raises(Unavailable, match=r"HTTP 401.*only over TLS.*--allow-plaintext-credentials"):
                await linstor.report([])


def self_signed(folder, days=365):
    """As LINSTOR makes it for itself: no host name, and no CA. Gives its PEM and a server's context."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=LINSTOR Controller,O=LINBIT,C=AT")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(2), now + timedelta(days))
    pem = builder.sign(key, SHA256()).public_bytes(Encoding.PEM)
    (folder / "pair").write_bytes(pem + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "pair")
    return pem.decode(), context


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_the_trusted_certificate_itself_needs_no_name(tmp_path, host):
    pem, tls = self_signed(tmp_path)
    (tmp_path / "token").write_text("secret")
    bundle = (trustme.CA().cert_pem.bytes().decode() + pem).replace("\n", "\r\n")
    environment = {"LS_ROOT_CA": bundle, "LS_BEARER_TOKEN_FILE": str(tmp_path / "token")}
    with simulator(tls, token="secret") as secure, simulator(https_port=secure.port) as plain:
        secure.replace(parse_state(HEALTHY))
        async with client(f"http://{host}:{plain.port}", **environment) as linstor:
            assert (await linstor.report(["data"])).resources


@pytest.mark.parametrize(
    ("served", "message"),
    [("issued", "is for another name"), ("look-alike", "self.signed"), ("expired", "has expired")],
)
async def test_every_other_certificate_is_refused_before_a_request(tmp_path, served, message):
    ca, (pem, _) = trustme.CA(), self_signed(tmp_path)
    expired, expired_tls = self_signed(tmp_path, days=-1)
    tls = {"issued": server_tls(ca, "other.example"), "look-alike": self_signed(tmp_path)[1], "expired": expired_tls}
    trusted = ca.cert_pem.bytes().decode() + (expired if served == "expired" else pem)
    with simulator(tls[served]) as controller:
        async with client(controller.address, LS_ROOT_CA=trusted) as linstor:
            for expected in message, "certificate":  # the second call starts with the other way to verify
                with pytest.raises(Unavailable, match=expected):
                    await linstor.report([])
        assert controller.calls == 0


async def test_a_controller_may_move_from_its_own_certificate_to_an_issued_one(tmp_path):
    ca, (pem, tls) = trustme.CA(), self_signed(tmp_path)
    with simulator(tls) as controller:
        controller.replace(parse_state(HEALTHY | {"fault": "errors"}))  # which also closes the connection
        async with client(controller.address, LS_ROOT_CA=pem + ca.cert_pem.bytes().decode()) as linstor:
            with pytest.raises(Unavailable, match="HTTP 500"):
                await linstor.report([])
            ca.issue_cert("127.0.0.1").configure_cert(tls)
            controller.replace(parse_state(HEALTHY))
            assert (await linstor.report([])).nodes


@pytest.mark.parametrize("body", ["<html>", "{}", "[1]", '[{"ret_code": -1, "message": "no"}]'])
async def test_nonsense_is_not_taken_for_an_empty_cluster(body):
    async def answer(_):
        return web.Response(text=body)

    async with RawTestServer(answer) as server, client(str(server.make_url(""))) as linstor:
        with pytest.raises(Unavailable, match="not a list of named objects"):
            await linstor.report([])


async def test_a_slow_view_backs_off_by_itself_with_one_call_at_a_time():
    with simulator() as controller:
        controller.replace(parse_state(HEALTHY | {"fault": "slow", "fault_path": "/v1/view/resources"}))
        async with client(controller.address, seconds=0.3) as linstor:
            with pytest.raises(Unavailable, match=r"resources: .* no answer in time"):
                await linstor.copies([VolumeId("data")])
            assert (await linstor.satellites()).of(Node("node-a"))
            for _ in range(3):  # the nodes' answer has not brought the full wait back
                with pytest.raises(Unavailable, match="resources: still no answer"):
                    await linstor.copies([VolumeId("data")])
            assert len(linstor._view._asking) <= 1


async def test_callers_at_one_time_share_a_call():
    with simulator() as controller:
        async with client(controller.address) as linstor:
            await asyncio.gather(*(linstor.satellites() for _ in range(20)))
            await asyncio.gather(*(linstor.copies([VolumeId("data")]) for _ in range(20)))
        assert controller.calls == 2


@pytest.mark.parametrize("trusted", ["root", "intermediate", "another intermediate"])
async def test_the_ca_need_not_be_a_root(trusted):
    root = trustme.CA()
    issuer = root.create_child_ca()
    ca = {"root": root, "intermediate": issuer}.get(trusted) or root.create_child_ca()
    with simulator(server_tls(issuer)) as controller:
        controller.replace(parse_state(HEALTHY))
        async with client(controller.address, LS_ROOT_CA=ca.cert_pem.bytes().decode()) as linstor:
            if ca in (root, issuer):
                assert (await linstor.report([])).nodes
            else:
                with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
                    await linstor.report([])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_redirect_to_https_with_credential_files_as_people_save_them(tmp_path, encoding):
    ca = trustme.CA()
    user = ca.issue_cert("extender.example")
    texts = {
        "LS_ROOT_CA_FILE": "# Zertifikat für LINSTOR\n" + ca.cert_pem.bytes().decode(),
        "LS_USER_CERTIFICATE_FILE": user.cert_chain_pems[0].bytes().decode(),
        "LS_USER_KEY_FILE": user.private_key_pem.bytes().decode(),
        "LS_BEARER_TOKEN_FILE": '{\n  "token": "secret"\n}\n',
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    with simulator(server_tls(ca), token="secret") as secure, simulator(https_port=secure.port) as plain:
        secure.replace(parse_state(HEALTHY))
        async with client(f"http://{plain.address}", **{name: str(tmp_path / name) for name in texts}) as linstor:
            for _ in range(2):
                assert [entry["name"] for entry in (await linstor.report(["data"])).resources] == ["data"]
        assert (plain.calls, secure.calls) == (2, 4)


@pytest.mark.parametrize("content", ['{"token": "secret', '{"Token": "secret"}', '{"token": ["secret"]}'])
def test_json_without_a_token_is_explained_without_its_secret(tmp_path, content):
    (tmp_path / "token").write_text(content)
    with pytest.raises(CannotStart, match="a token file that is JSON must be") as failure:
        find_controllers({"LS_BEARER_TOKEN_FILE": str(tmp_path / "token")})
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("http://localhost:{port}/v1/nodes", "redirects to 'http://localhost', which LS_CONTROLLERS does not name"),
        ("//localhost:{port}/v1/nodes", "redirects to 'http://localhost'"),
        ("https://127.0.0.1@localhost:{port}/", "redirects to 'https://localhost'"),
        ("/v1/nodes", "redirects more than once"),
        ("http://[", "IPv6"),
    ],
)
async def test_no_other_host_is_called(location, message):
    async def redirect(_):
        return web.Response(status=302, headers={"Location": location.format(port=other.port)})

    with simulator() as other:
        async with RawTestServer(redirect) as server, client(str(server.make_url("")), LS_USERNAME="user") as linstor:
            with pytest.raises(Unavailable, match=message):
                await linstor.report([])
        assert other.calls == 0


async def test_a_redirect_may_not_leave_tls():
    async def redirect(_):
        return web.Response(status=302, headers={"Location": f"http://{plain.address}/v1/nodes"})

    ca, server = trustme.CA(), RawTestServer(redirect)
    await server.start_server(ssl=server_tls(ca))
    with simulator() as plain:
        async with server, client(str(server.make_url("")), LS_ROOT_CA=ca.cert_pem.bytes().decode()) as linstor:
            with pytest.raises(Unavailable, match="redirects to 'http://"):
                await linstor.report([])
        assert plain.calls == 0


async def test_an_endless_reply_is_cut_off():
    with simulator() as controller:
        controller.replace(parse_state({"fault": "endless"}))
        async with client(controller.address) as linstor:
            with pytest.raises(Unavailable, match="larger than 8 MiB"):
                await linstor.report([])
        assert controller.endless_replies == {"begun": 1, "read_to_the_end": 0}


@pytest.mark.parametrize(
    ("body", "headers", "message"),
    [
        (b'[{"name": "a", "flags": [' + b"[]," * 500_000 + b"0]}]", {}, "would take more than 48 MiB"),
        (b"[" + b'{"name": "a"},' * 10_000 + b"{}]", {}, "more than 10,000 entries"),
        (gzip.compress(b"[]" + b" " * 2**20), {"Content-Encoding": "gzip"}, "not a list"),
    ],
    ids=["many values", "many entries", "compressed unasked"],
)
async def test_a_small_reply_that_would_grow_is_refused(body, headers, message):
    async def answer(_):
        return web.Response(body=body, headers=headers)

    async with RawTestServer(answer) as server, client(str(server.make_url(""))) as linstor:
        with pytest.raises(Unavailable, match=message):
            await linstor.report([])
