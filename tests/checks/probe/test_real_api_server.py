"""The generator, the schema's table and the reading of answers, against a real API server."""

import base64
import contextlib
import json
import re
import socket
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import pytest
import trustme

from podconform.checks.probe.variants import ORDINARY_POD, placed, variants_of
from podconform.cli import main
from podconform.cluster.embedded.control_plane import ControlPlane
from podconform.common.errors import CannotTell
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.common.waiting import eventually
from podconform.deploy.tls.certificates import Backend
from podconform.engine.fields import Coverage
from podconform.engine.senders import DirectSender
from podconform.kube.api import Api, ApiError
from podconform.pods.diff import diff_pods
from podconform.pods.generation.pods import batches, build_pod
from podconform.pods.generation.samples import field_samples
from podconform.pods.schema import builtin_schema, schema_from_openapi
from podconform.review.client import CallFailed, WebhookClient
from podconform.review.protocol import Admitted, Denied, read_answer, review_of
from podconform_fixtures.faults.cases import TARGETS
from podconform_fixtures.faults.direct import served, with_only_a_common_name
from podconform_fixtures.webhooks.behaviours import BEHAVIOURS, OWNS
from support import probed_webhooks
from support.chains import CHAINS
from support.loopback import running
from support.probed_webhooks import TRIGGER_POD
from support.webhook_answers import CASES

pytestmark = pytest.mark.cluster
(VERSION,) = select_versions(DEFAULT_VERSION, "embedded")
BASE = placed(ORDINARY_POD)


@pytest.fixture(scope="module")
def api():
    control_plane = ControlPlane(VERSION)
    try:
        control_plane.start()
        yield control_plane.api
    finally:
        control_plane.stop()


@pytest.fixture(scope="module")
def schema(api):
    return schema_from_openapi(api.request("GET", "/openapi/v3/api/v1").json())


def test_the_table_dates_its_fields_as_the_server_has_them(schema):
    table = builtin_schema()
    by_then = {path for path, _ in table.walk() if max(_minors(table, path)) <= VERSION.minor}
    assert by_then == {path for path, _ in schema.walk()}
    assert {(path, field.bits) for path, field in schema.walk()} <= {(path, field.bits) for path, field in table.walk()}


def _minors(table, path):
    owner = "Pod"
    for name in path:
        yield table.types[owner][name].since
        owner = table.types[owner][name].type


def test_every_creatable_pod_is_accepted_and_keeps_its_zeros(api, schema):
    coverage, lost = Coverage(schema), []
    # With its gate off the server drops fileKeyRef, and then refuses the variable for having no source.
    for batch in batches(s for s in field_samples(schema) if s.creatable and "fileKeyRef" not in s.path):
        pod = build_pod(schema, batch, BASE)
        stored = api.create(pod, dry_run=True)
        coverage.add(stored)
        lost += [change.path for change in diff_pods(pod, stored) if change.kind == "removed" and not change.before]
    assert lost == []
    assert len(coverage.sent) > 0.75 * len(coverage.all)


def test_the_probes_own_pods_are_valid(api):
    for words, pod in variants_of(BASE):
        assert api.create(pod, dry_run=True)["metadata"]["uid"], words


class Scripted(BaseHTTPRequestHandler):
    """Gives the answer whose number is the pod's name."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.call = self.requestline, self.headers.items(), body
        request = json.loads(body)["request"]
        self.server.pod = request["object"]
        self.wfile.write(CASES[int(request["name"])].http(request["uid"]))


@contextlib.contextmanager
def scripted_webhook(api, folder, name, version, issue=lambda ca: ca.issue_cert("localhost"), bundle=None):
    """Called for the pods with the label `name`. Yields its server, and a client of ours."""
    ca, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (folder / "ca.crt").write_bytes(bundle := bundle or ca.cert_pem.bytes())
    issue(ca).configure_cert(tls)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Scripted)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    with running(server) as port:
        url = f"https://localhost:{port}/hooks/mutate/"
        webhook = {
            "name": "scripted.example.com",
            "clientConfig": {"url": url, "caBundle": base64.b64encode(bundle).decode()},
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
            "objectSelector": {"matchLabels": {"webhook": name}},
            "admissionReviewVersions": [version],
            "sideEffects": "None",
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        api.create(kind | {"metadata": {"name": name}, "webhooks": [webhook]})
        refused = next(n for n, case in enumerate(CASES) if (case.outcome, case.version) == ("refused", version))
        eventually("the webhook is called", lambda: _assert_refused(api, pod_for(name, refused)))
        yield server, WebhookClient(url, folder / "ca.crt", 10)


def _assert_refused(api, pod):
    assert by_the_server(api, pod)[0] == "refused"


def pod_for(webhook, case):
    metadata = {"name": str(case), "namespace": "default", "labels": {"webhook": webhook}}
    spec = {"containers": [{"name": "app", "image": "a"}], "automountServiceAccountToken": False}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def by_the_server(api, pod):
    try:
        return "admitted", api.create(pod, dry_run=True)
    except ApiError as error:
        # A pod that was decoded and then found invalid says nothing about decoding.
        return "denied" if "denied the request" in str(error) else "refused" if error.status >= 500 else "?", str(error)


def by_us(client, pod, version):
    try:
        body = client.post(json.dumps(review_of(pod, "default", "1", version)).encode())
    except CallFailed as error:
        return "refused", str(error)
    answer = read_answer(body, pod, "1", version)
    if isinstance(answer, Admitted):
        return "admitted", answer.pod
    return "denied" if isinstance(answer, Denied) else "refused", answer.reason


def _patched_parts(pod):
    containers = [(c["name"], c.get("args"), c.get("workingDir")) for c in pod["spec"]["containers"]]
    return containers, pod["spec"].get("hostname"), pod["spec"].get("subdomain")


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_answers_are_read_as_the_server_reads_them(api, tmp_path, version):
    differences = []
    with scripted_webhook(api, tmp_path, version, version) as (server, client):
        for number, case in enumerate(CASES):
            if case.version == version:
                theirs, stored = by_the_server(api, pod_for(version, number))
                ours, patched = by_us(client, server.pod, version)
                same = theirs == ours == case.outcome
                if not same or (ours == "admitted" and _patched_parts(stored) != _patched_parts(patched)):
                    differences.append(f"{number} {case!s:.400}\n  server: {theirs} {stored}\n  we: {ours} {patched}")
    assert not differences, "\n".join(differences)


def test_a_certificate_with_only_a_common_name_is_refused(api, tmp_path):
    with scripted_webhook(api, tmp_path, "no-san", "v1", with_only_a_common_name) as (_, client):
        assert "Common Name" in by_the_server(api, pod_for("no-san", 0))[1]
        with pytest.raises(CannotTell, match="has no subject alternative name"):
            client.post(b"{}")


def test_a_call_is_the_api_servers_on_the_wire(api, tmp_path):
    def comparable(line, headers, body):
        review = json.loads(re.sub(r"kube-api-access-\w+", "token", body.decode()))
        request, pod = review["request"], review["request"].pop("object")
        request |= {"uid": "", "userInfo": list(request["userInfo"])}
        pod["metadata"]["managedFields"] = [list(entry) for entry in pod["metadata"]["managedFields"]]
        head = [(name, "" if name == "Content-Length" else value) for name, value in headers]
        return line, head, json.dumps(review), pod, body.count(b" "), body[-1:], re.findall(rb'"odd":".*?"', body)

    pod = pod_for("wire", 0) | {"spec": {"containers": [{"name": "a", "image": "a"}, {"name": "b", "image": "b:1"}]}}
    pod["metadata"]["annotations"] = {"odd": "<é&>"}
    with scripted_webhook(api, tmp_path, "wire", "v1") as (server, client):
        by_the_server(api, pod)
        theirs = comparable(*server.call)
        with contextlib.suppress(ApiError):
            DirectSender("it", (), client.post).admit(pod)
        assert comparable(*server.call) == theirs


@pytest.mark.parametrize(("name", "code"), [("careful-injector", 0), ("mounts-without-volume", 1)])
def test_a_plain_probe_has_its_output_validated(tmp_path, capsys, name, code):
    flags = [f"--ca={tmp_path / 'ca.crt'}", f"--pod={TARGETS / 'sidecar-injector/pod.yaml'}"]
    with served(name, tmp_path / "ca.crt") as url:
        assert main(["probe", url, *flags, *(f"--allow={pointer}" for pointer in OWNS[name])]) == code

    assert f"{'FAILED  ' if code else 'passed  '} validity" in capsys.readouterr().out


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_verified_as_the_server_verifies_it(api, tmp_path, name):
    is_trusted, pair, bundle = CHAINS[name]
    admitted = next(n for n, case in enumerate(CASES) if (case.outcome, case.version) == ("admitted", "v1"))

    with scripted_webhook(api, tmp_path, name, "v1", lambda _: pair, bundle) as (server, client):
        outcome, said = by_the_server(api, pod_for(name, admitted))
        assert outcome == "admitted" if is_trusted else "x509: " in said, said

        with contextlib.nullcontext() if is_trusted else pytest.raises(CannotTell, match="certificate"):
            client.connect()
        client.close()
        cluster = Mock(connect=lambda *_: socket.create_connection(server.server_address), client_pair=None)
        with contextlib.nullcontext() if is_trusted else pytest.raises(ssl.SSLCertVerificationError):
            Backend({}, 0, "localhost").served(cluster, bundle)


def test_a_webhook_that_reads_the_cluster_gets_a_kubeconfig(tmp_path):
    file, ca, seen = tmp_path / "kubeconfig", tmp_path / "ca.crt", []
    (tmp_path / "pod.json").write_text(json.dumps(TRIGGER_POD))

    def reads(request):
        seen[:] = seen or Api(file).list("Namespace")
        return BEHAVIOURS["list-replacer"](request)

    flags = [f"--ca={ca}", f"--pod={tmp_path}/pod.json", *(f"--allow={pointer}" for pointer in OWNS["list-replacer"])]
    with probed_webhooks.served(reads, tmp_path) as url:
        command = ["probe", url, *flags, f"--k8s={VERSION}", "-k", "probe/protocol", f"--write-kubeconfig={file}"]
        done = subprocess.run([sys.executable, "-m", "podconform", *command], capture_output=True, text=True)
        assert (done.returncode, bool(seen), file.exists()) == (0, True, False), done.stdout + done.stderr

        file.write_text("mine")
        assert (main(command), file.read_text()) == (2, "mine")
