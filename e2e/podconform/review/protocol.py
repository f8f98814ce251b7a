"""The AdmissionReview protocol, as the API server speaks it and holds a webhook to it."""

import codecs
import json
import re
from dataclasses import dataclass

from podconform.common.objects import Json, dig
from podconform.pods.decoding import Undecodable, decode, parse
from podconform.review.patching import MAX_PATCH_BYTES, BadPatch, HugePatch, apply_patch

REVIEW_VERSIONS = ("v1", "v1beta1")


def _strings(names: str) -> Json:
    return dict.fromkeys(names.split(), "string")


_STATUS = _strings("apiVersion kind status message reason") | {
    "code": "int32",
    "metadata": _strings("selfLink resourceVersion continue") | {"remainingItemCount": "*int64"},
    "details": _strings("name group kind uid")
    | {"causes": [_strings("reason message field")], "retryAfterSeconds": "int32"},
}
# Many webhooks send the request back, and the API server decodes that too.
_REQUEST = {
    **_strings("uid subResource requestSubResource name namespace operation"),
    **dict.fromkeys(("kind", "requestKind"), _strings("group version kind")),
    **dict.fromkeys(("resource", "requestResource"), _strings("group version resource")),
    "userInfo": _strings("username uid") | {"groups": ["string"], "extra": {"*": ["string"]}},
    "dryRun": "*boolean",
}
_RESPONSE = {
    "uid": "string",
    "allowed": "boolean",
    "status": _STATUS,
    "patch": "bytes",
    "patchType": "*string",
    "auditAnnotations": {"*": "string"},
    "warnings": ["string"],
}
_REVIEW = _strings("apiVersion kind") | {"request": _REQUEST, "response": _RESPONSE}


@dataclass(frozen=True)
class Admitted:
    pod: Json


@dataclass(frozen=True)
class Denied:
    reason: str
    code: int = 400  # as the API server shows it


@dataclass(frozen=True)
class Unanswered:
    """What came back was no review at all, such as an HTTP error."""

    reason: str


@dataclass(frozen=True)
class Violation:
    """A review that the API server would treat as a failed call."""

    reason: str
    is_huge: bool = False


Answer = Admitted | Denied | Unanswered | Violation


def review_of(pod: Json, namespace: str, uid: str, version: str = "v1", *, dry_run: bool = True) -> Json:
    """With the API server's keys, in its order. In a dry run, a webhook with side effects holds them back."""
    kind = {"group": "", "version": "v1", "kind": "Pod"}
    resource = {"group": "", "version": "v1", "resource": "pods"}
    options = {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1", **({"dryRun": ["All"]} if dry_run else {})}
    request = {
        "uid": uid,
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        **({"name": name} if (name := dig(pod, "metadata", "name")) else {}),
        "namespace": namespace,
        "operation": "CREATE",
        "userInfo": {"username": "podconform", "uid": "podconform", "groups": ["system:authenticated"]},
        "object": pod,
        "oldObject": None,
        "dryRun": dry_run,
        "options": options | {"fieldManager": "podconform", "fieldValidation": "Strict"},
    }
    return {**_type_of(version), "request": request}


def encoded(review: Json) -> bytes:
    """As Go writes JSON: compact, in UTF-8, with HTML's characters escaped, and a line end."""
    text = json.dumps(review, ensure_ascii=False, separators=(",", ":"))
    escaped = re.sub("[<>&\u2028\u2029\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", text)
    return f"{escaped}\n".encode()


def read_answer(body: bytes, pod: Json, uid: str, version: str = "v1") -> Answer:
    """`version` is that of the request: `v1`, or `v1beta1`, for which the API server checks less."""
    try:
        response = _response_in(body, version)
        patch, patch_type = response.get("patch"), response.get("patchType")
        if version == "v1":
            if response.get("uid") != uid:
                return Violation("response.uid is not the request's uid")
            if not patch and patch_type is not None:
                return Violation("response.patchType is set, but there is no patch")
            if patch and not patch_type:
                return Violation("response.patchType is missing, but there is a patch")
        if not response.get("allowed"):
            reason = dig(response, "status", "message") or dig(response, "status", "reason") or "no reason given"
            return Denied(reason[:2000], max(400, dig(response, "status", "code", default=0)))
        if not patch or (operations := _operations_in(patch)) in (None, []):
            return Admitted(pod)
        if version == "v1" and patch_type != "JSONPatch":
            return Violation(f'response.patchType is {_quoted(patch_type)}, not "JSONPatch"')
        return Admitted(apply_patch(pod, operations))
    except (Undecodable, BadPatch) as error:
        return Violation(str(error), isinstance(error, HugePatch))
    except ValueError:
        excerpt = " ".join(body[:120].decode(errors="replace").split())
        return Unanswered(f"the answer is not JSON: {excerpt}" if body else "the answer is empty")


def _type_of(version: str) -> dict[str, str]:
    return {"kind": "AdmissionReview", "apiVersion": f"admission.k8s.io/{version}"}


def _response_in(body: bytes, version: str) -> Json:
    pairs = parse(body.removeprefix(codecs.BOM_UTF8), "the answer", objects=tuple)
    review = decode(pairs, _REVIEW) if isinstance(pairs, tuple) else {}
    response: Json | None = review.get("response")
    if response is None:
        raise Undecodable("the answer has no response")
    for key, wanted in sorted(_type_of(version).items()):
        # The type to decode into is picked by these keys in any case, and is the request's if they are empty.
        stated = [decode(value, "string", name) for name, value in pairs if name.lower() == key.lower()]
        picked = next((value for value in reversed(stated) if value is not None), "") or wanted
        for value in (picked, review.get(key)) if version == "v1" else (picked,):
            if value != wanted:
                raise Undecodable(f"the answer's {key} is {_quoted(value)}, not the request's {wanted}")
    return response


def _operations_in(patch: bytes) -> object:
    if len(patch) > MAX_PATCH_BYTES:
        raise BadPatch(f"the patch is past the limit of {MAX_PATCH_BYTES // 2**20} MiB")
    try:
        return parse(patch, "the patch")
    except ValueError:
        raise BadPatch("response.patch is not JSON in base64") from None


def _quoted(text: str | None) -> str:
    return json.dumps(text and text[:100])
