"""What is said about a bad answer, and the limits. test_real_api_server.py compares the outcomes with a real server."""

import base64
import contextlib
import gzip
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from podconform.common.errors import CannotTell
from podconform.review.client import MAX_ANSWER_BYTES, MAX_KEPT_BYTES, CallFailed, WebhookClient
from podconform.review.protocol import Admitted, Denied, Unanswered, Violation, read_answer
from support.loopback import running

POD = {"metadata": {}, "spec": {"containers": [{"name": "app"}]}}
DOUBLING = [{"op": "copy", "from": "/spec", "path": f"/spec/copy{n}"} for n in range(60)]
COPIES = [{"op": "add", "path": "/a", "value": "a" * 100_000}, *[{"op": "copy", "from": "/a", "path": "/b"}] * 5000]
SINKING = [{"op": "add", "path": "/a", "value": {}}] + [
    {"op": "add", "path": "/b", "value": {}},
    {"op": "move", "from": "/a", "path": "/b/a"},
    {"op": "move", "from": "/b", "path": "/a"},
] * 100


def answer_with(operations=None, **response):
    if operations is not None:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(operations).encode()).decode()}
    response = {"uid": "1", "allowed": True} | response
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return read_answer(json.dumps(review).encode(), POD, "1")


def test_no_patch_and_an_empty_patch_admit_the_pod():
    assert answer_with() == answer_with([]) == answer_with(patch="bnVsbA==", patchType="JSONPatch") == Admitted(POD)


def test_replace_may_set_an_absent_key():
    answer = answer_with([{"op": "replace", "path": "/spec/hostname", "value": "a"}])
    assert answer.pod["spec"]["hostname"] == "a"
    assert "hostname" not in POD["spec"]


def test_negative_indexes_count_from_the_end():
    operations = [
        {"op": "add", "path": "/spec/containers/-1", "value": {"name": "last"}},
        {"op": "add", "path": "/spec/containers/-2/image", "value": "a"},
    ]
    assert answer_with(operations).pod["spec"]["containers"] == [{"name": "app", "image": "a"}, {"name": "last"}]


def test_an_absent_allowed_is_a_denial():
    assert answer_with(allowed=None) == Denied("no reason given")


@pytest.mark.parametrize("body", [b"", b"<html>", b"\xff\xfe", b"NaN", b"[" * 100_000], ids=lambda body: repr(body[:6]))
def test_not_json(body):
    assert isinstance(read_answer(body, POD, "1"), Unanswered)


@pytest.mark.parametrize("body", [b"{}", b"[]", b"null", b'{"response": null}'])
def test_json_with_no_response(body):
    assert read_answer(body, POD, "1") == Violation("the answer has no response")


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ({"allowed": "false"}, "response.allowed must be of type boolean"),
        ({"status": {"code": "200"}}, "response.status.code must be of type integer"),
        ({"warnings": ["a", 1]}, "response.warnings[1] must be of type string"),
        ({"other": [0] * 200_000}, "the answer is past the limit"),
        ({"patchType": "JSONPatch"}, "there is no patch"),
        ({"patchType": "JSONPatch", "patch": "[{}]"}, "response.patch must be padded standard base64"),
        ({"patchType": "JSONPatch", "patch": "W3t9"}, "not JSON in base64"),
        ({"operations": {"op": "add"}}, "not a list of operations"),
        ({"operations": [{}]}, "does not apply"),
        ({"operations": [{"op": "replace", "path": 5}]}, "does not apply"),
        ({"operations": [{"op": "remove", "path": "/spec/volumes"}]}, "does not apply: remove /spec/volumes"),
        ({"operations": [{"op": "add", "path": "/spec/volumes/-", "value": {}}]}, "does not apply"),
        ({"operations": [{"op": "add", "path": "/spec/volumes", "value": {}}]}, "spec.volumes must be a list"),
        ({"operations": [{"op": "replace", "path": "", "value": 1}]}, "it must be a map"),
        ({"operations": [{"op": "add", "path": "/a", "value": json.loads("[" * 99 + "]" * 99)}]}, "past the limit"),
        ({"operations": DOUBLING}, "what the patch copies is past the limit"),
        ({"operations": COPIES}, "what the patch copies is past the limit"),
        ({"operations": [{"op": "add", "path": "/a", "value": [0] * 50_000}]}, "what the patch adds is past the limit"),
        ({"operations": SINKING}, "64 levels"),
        ({"operations": [{"op": "add", "path": "/a", "value": [{}] * 200_000}]}, "the patch is past the limit of 200"),
        ({"operations": [{"op": "add", "path": "/a", "value": "a" * 2**22}]}, "the patch is past the limit of 3 MiB"),
        ({"operations": [{"op": "add", "path": "/spec/priority", "value": 2**31}]}, "priority must fit in an int32"),
        ({"operations": [{"op": "add", "path": "/status", "value": {"startTime": "now"}}]}, "must be a time"),
    ],
)
def test_violations(response, reason):
    answer = answer_with(**response)
    assert isinstance(answer, Violation)
    assert reason in answer.reason


@contextlib.contextmanager
def client_of(*answers):
    """A client whose calls get these headers and bodies, over one connection."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            for headers, body in answers:
                while self.rfile.readline().strip():
                    pass
                self.wfile.write(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n%s" % (headers, body))

    with (
        running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as port,
        contextlib.closing(WebhookClient(f"http://127.0.0.1:{port}/", None, 10)) as client,
    ):
        yield client


def test_a_cut_answer_on_a_kept_connection_is_not_hidden_by_a_retry():
    with client_of((b"Transfer-Encoding: chunked", b"2\r\n{}\r\n0\r\n\r\n"), (b"Content-Length: 9", b"{}")) as client:
        assert client.post(b"") == b"{}"
        with pytest.raises(CallFailed, match="shorter than its Content-Length"):
            client.post(b"")


def test_no_further_call_is_made_once_too_much_is_kept():
    with client_of((b"Content-Length: 2", b"{}")) as client:
        kept = client.post(b"") * (MAX_KEPT_BYTES * 3 // 4)
        with pytest.raises(CannotTell, match="so far take more than the limit of 80 MiB"):
            client.post(b"")
        del kept


def test_the_limit_holds_for_what_gzip_unpacks_to():
    packed = gzip.compress(bytes(MAX_ANSWER_BYTES + 1), 1)
    with client_of((b"Content-Encoding: gzip", packed)) as client, pytest.raises(CannotTell, match="larger than the"):
        client.post(b"")
