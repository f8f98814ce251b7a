"""The AdmissionReview protocol, as the API server speaks it and holds a webhook to it."""

import base64
import json
from dataclasses import dataclass
from typing import Any, NoReturn

from podconform.core.objects import Json, dig
from podconform.core.patching import BadPatch, apply_patch

_TYPE = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}


@dataclass(frozen=True)
class Admitted:
    pod: Json


@dataclass(frozen=True)
class Denied:
    reason: str


@dataclass(frozen=True)
class Unanswered:
    """What came back was no review at all, such as an HTTP error."""

    reason: str


@dataclass(frozen=True)
class Violation:
    """A review that the API server would treat as a failed call."""

    reason: str


Answer = Admitted | Denied | Unanswered | Violation


def review_of(pod: Json, namespace: str, uid: str) -> Json:
    """A dry run, so that a webhook with side effects holds them back."""
    kind = {"group": "", "version": "v1", "kind": "Pod"}
    resource = {"group": "", "version": "v1", "resource": "pods"}
    request = {
        "uid": uid,
        "kind": kind,
        "requestKind": kind,
        "resource": resource,
        "requestResource": resource,
        "namespace": namespace,
        "operation": "CREATE",
        "userInfo": {"username": "podconform", "groups": ["system:authenticated"]},
        "object": pod,
        "oldObject": None,
        "dryRun": True,
        "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions", "dryRun": ["All"]},
    }
    if name := dig(pod, "metadata", "name"):
        request["name"] = name
    return {**_TYPE, "request": request}


def read_answer(body: bytes, pod: Json, uid: str) -> Answer:
    try:
        review = _parse(body)
    except ValueError:
        return Unanswered(f"the answer is not JSON: {_excerpt(body)}" if body else "the answer is empty")
    response = dig(review, "response")
    if not isinstance(response, dict):
        return Violation("the answer has no response")
    for key, wanted in _TYPE.items():
        if review.get(key) != wanted:
            return Violation(f"the answer's {key} is {json.dumps(review.get(key))}, not the request's {wanted}")
    if response.get("uid") != uid:
        return Violation("response.uid is not the request's uid")
    if problem := _wrong_type(response):
        return Violation(problem)
    if not response.get("allowed"):
        return Denied(str(dig(response, "status", "message") or dig(response, "status", "reason") or "no reason given"))
    return _apply(response.get("patch"), response.get("patchType"), pod)


def _wrong_type(response: Json) -> str:
    for key, wanted, words in (
        ("allowed", bool, "true or false"),
        ("patch", str, "base64 text"),
        ("status", dict, "an object"),
        ("warnings", list, "a list"),
        ("auditAnnotations", dict, "an object"),
    ):
        if not isinstance(response.get(key), wanted | None):
            return f"response.{key} is not {words}"
    return ""


def _apply(encoded: str | None, patch_type: Any, pod: Json) -> Answer:
    if not encoded:
        return Admitted(pod) if patch_type is None else Violation("response.patchType is set, but there is no patch")
    if patch_type != "JSONPatch":
        return Violation(f'response.patchType is {json.dumps(patch_type)}, not "JSONPatch"')
    try:
        operations = _parse(base64.b64decode(encoded.replace("\n", "").replace("\r", ""), validate=True))
    except ValueError:
        return Violation("response.patch is not JSON in base64")
    try:
        return Admitted(apply_patch(pod, [] if operations is None else operations))
    except BadPatch as error:
        return Violation(str(error))


def _parse(raw: bytes) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(constant)

    try:
        return json.loads(raw.decode(errors="replace"), parse_constant=refuse)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _excerpt(body: bytes) -> str:
    return " ".join(body[:120].decode(errors="replace").split())
