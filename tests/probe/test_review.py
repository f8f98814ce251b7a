"""Answers are held to what the API server accepts."""

import base64
import json

import pytest

from podconform.core.review import Admitted, Denied, Unanswered, Violation, read_answer

POD = {"metadata": {}, "spec": {"containers": [{"name": "app"}]}}
DOUBLING = [{"op": "copy", "from": "/spec", "path": f"/spec/copy{n}"} for n in range(60)]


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


@pytest.mark.parametrize("body", [b"{}", b"[]", b"null", b'{"response": 1}'])
def test_json_with_no_response(body):
    assert read_answer(body, POD, "1") == Violation("the answer has no response")


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ({"allowed": "false"}, "response.allowed is not true or false"),
        ({"patchType": "JSONPatch"}, "there is no patch"),
        ({"patchType": "JSONPatch", "patch": []}, "response.patch is not base64"),
        ({"patchType": "JSONPatch", "patch": "[{}]"}, "not JSON in base64"),
        ({"operations": {"op": "add"}}, "not a list of operations"),
        ({"operations": [{}]}, "does not apply"),
        ({"operations": [{"op": "replace", "path": 5}]}, "does not apply"),
        ({"operations": [{"op": "remove", "path": "/spec/volumes"}]}, "does not apply: remove /spec/volumes"),
        ({"operations": [{"op": "add", "path": "/spec/volumes/-", "value": {}}]}, "does not apply"),
        ({"operations": [{"op": "add", "path": "/spec/volumes", "value": {}}]}, "spec.volumes must be a list"),
        ({"operations": [{"op": "replace", "path": "", "value": 1}]}, "it must be a map"),
        ({"operations": [{"op": "add", "path": "/a", "value": json.loads("[" * 99 + "]" * 99)}]}, "past the limit"),
        ({"operations": DOUBLING}, "past the limit"),
    ],
)
def test_violations(response, reason):
    answer = answer_with(**response)
    assert isinstance(answer, Violation)
    assert reason in answer.reason
