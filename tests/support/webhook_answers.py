"""Whole HTTP answers, right and wrong, each with what the API server does with it. `UID` stands for the request's."""

import base64
import gzip
import json
from typing import NamedTuple


class Case(NamedTuple):
    outcome: str  # admitted, denied or refused
    body: str
    version: str = "v1"
    headers: str = "Content-Length: {length}"
    frame: object = bytes

    def http(self, uid):
        body = self.frame(self.body.replace("UID", uid).encode())
        headers = self.headers.format(length=len(body), longer=len(body) + 9)
        return f"HTTP/1.1 200 OK\r\nConnection: close\r\n{headers}\r\n\r\n".encode() + body


def review(response="", top="", version="v1"):
    start = f'"apiVersion":"admission.k8s.io/{version}","kind":"AdmissionReview"'
    return f'{{{start},"response":{{"uid":"UID","allowed":true{response and ","}{response}}}{top and ","}{top}}}'


def encoded(operations):
    return base64.b64encode(json.dumps(operations).encode()).decode()


def patch(*operations):
    return review(f'"patchType":"JSONPatch","patch":"{encoded(operations)}"')


def add(path, value):
    return patch({"op": "add", "path": path, "value": value})


def chunks(end):
    return lambda body: b"%x;a=b\r\n%s%s" % (len(body), body, end)


HOSTNAME = [{"op": "add", "path": "/spec/hostname", "value": "a"}]
PATCH = f'"patch":"{encoded(HOSTNAME)}"'
APP = "/spec/containers/0"
CHUNKED = "Transfer-Encoding: chunked"
BETA = review(version="v1beta1")

_ADMITTED = [
    review(),
    "\ufeff" + review(),
    review('"status":{"code":200,"Code":"x","details":null},"warnings":["a",null],"auditAnnotations":{"a":null}'),
    review('"Warnings":1,"other":[1e999],"patch":"","patchType":null'),
    review('"allowed":null,"uid":null'),
    review(top=f'"response":{{{PATCH}}},"response":{{"patchType":"JSONPatch"}}'),
    review(top='"request":{"object":1,"userInfo":{"extra":{"a":["b"]}}}'),
    review(f'"patchType":"JSONPatch","patch":{list(json.dumps(HOSTNAME).encode())}'),
    review(f'"patchType":"JSONPatch","patch":"\\n{encoded(HOSTNAME)}\\r\\n"'),
    review(f'"patchType":"Merge","patch":"{encoded([])}"'),
    review(f'"patchType":"JSONPatch","patch":"{encoded(None)}"'),
    add("/spec/terminationGracePeriodSeconds", 2**40),
    add("/spec/Priority", "x"),
    add("/metadata/creationTimestamp", "2030-01-02T03:04:05.5+01:00"),
    add("/status/startTime", None),
    add(f"{APP}/args", ["a", None]),
    add(f"{APP}/resources", {"requests": {"cpu": " 1 ", "memory": None}}),
    add("x/spec/hostname", "a"),
    add("/spec/containers/00/workingDir", "/a"),
    add("/spec/containers/-1", {"name": "last", "image": "a"}),
    add("/spec/a~b", 1),
    patch({"op": "replace", "path": "/spec/hostname", "value": "a"}),
    patch({"op": "add", "path": "/metadata/finalizers"}, {"op": "test", "path": "/spec/hostname", "value": None}),
    patch({"op": "copy", "from": "/spec/containers/-1/name", "path": "/spec/hostname"}),
    patch({"op": "copy", "from": "/spec/subdomain", "path": "/spec/hostname"}),
    patch(*HOSTNAME, {"op": "move", "from": "/spec/hostname", "path": "/spec/subdomain"}),
]
_DENIED = [review('"allowed":false'), review().replace("allowed", "Allowed")]
_REFUSED = [
    review() + "{}",
    review().replace("response", "Response"),
    review().replace("kind", "Kind"),
    review(top='"Kind":"Pod"'),
    review(top='"response":null'),
    review(top='"request":{"dryRun":"true"}'),
    review(top='"request":{"userInfo":{"groups":"a"}}'),
    review(version="v1beta1"),
    *map(review, ['"uid":"other"', '"allowed":"true"', '"allowed":1,"allowed":true', '"status":"ok"']),
    *(review(f'"status":{{"code":{code}}}') for code in ('"200"', 200.0, 2**31, "true")),
    *map(review, ['"status":{"message":1}', '"status":{"metadata":[]}', '"status":{"details":{"causes":[1]}}']),
    *map(review, ['"warnings":[1]', '"warnings":"a"', '"auditAnnotations":{"a":1}', '"auditAnnotations":[]']),
    *map(review, [PATCH, f'{PATCH},"allowed":false', f'{PATCH},"patchType":"Merge"', '"patchType":""']),
    *(review(f'"patchType":"JSONPatch","patch":{text}') for text in ('"W10"', '"W10=="', '"[]"', "[{}]", '"e30="')),
    add("/spec/priority", 2**40),
    add("/spec/terminationGracePeriodSeconds", 2**63),
    add("/spec/terminationGracePeriodSeconds", 1.0),
    add("/spec/securityContext", {"supplementalGroups": [2**63]}),
    *(add(f"{APP}/livenessProbe", {"tcpSocket": {"port": port}}) for port in (2**40, True, 1.5)),
    *(add("/metadata/creationTimestamp", time) for time in ("now", "", "2030-02-30T03:04:05Z", "2030-01-02T03:04:05")),
    add("/metadata/generation", "1"),
    add("/metadata/managedFields", [{"time": "now"}]),
    add("/metadata/labels", {"a": 1}),
    add("/status", []),
    add("/status/conditions", [{"lastProbeTime": "now"}]),
    add("/status/containerStatuses", [{"restartCount": 2**40}]),
    add(f"{APP}/resources", {"requests": {"cpu": "much"}}),
    add("/kind", "Other"),
    add("", {}),
    add("/metadata/finalizers/-", "a.io/b"),
    add("/spec/containers/-3", {}),
    add(f"{APP}/name/0", "a"),
    patch({"op": "remove", "path": "/metadata/finalizers"}),
    patch({"op": "replace", "path": "/spec/containers/1", "value": {}}),
    patch({"op": "move", "from": "/spec/subdomain", "path": "/spec/hostname"}),
    patch({"op": "add", "path": "/a", "value": 1}, {"op": "test", "path": "/a", "value": True}),
    patch({"Op": "add", "Path": "/a", "Value": 1}),
    patch({"op": "add", "path": "/a", "value": "a" * 100_000}, *[{"op": "copy", "from": "/a", "path": "/b"}] * 40),
]
CASES = [
    *(Case("admitted", body) for body in _ADMITTED),
    *(Case("denied", body) for body in _DENIED),
    *(Case("refused", body) for body in _REFUSED),
    *(
        Case(outcome, review(), headers=headers)
        for outcome, headers in [
            ("admitted", "Content-Type: text/html"),
            ("admitted", 'Content-Type: application/json ; charset="utf-8";'),
            ("admitted", "Content-Length: {length}\r\nContent-Length: {length}"),
            ("refused", "Content-Type: application/json; utf-8"),
            ("refused", "Content-Type: application/json, text/plain"),
            ("refused", "Content-Length: {longer}"),
            ("refused", "Content-Length: 9"),
            ("refused", "Content-Length: many"),
            ("refused", "Content-Length: {length}\r\nContent-Length: {longer}"),
            ("refused", "Transfer-Encoding: identity"),
            ("refused", "Content-Encoding: gzip"),
        ]
    ),
    Case("admitted", review(), headers="Content-Encoding: gzip", frame=gzip.compress),
    *(Case("admitted", review(), "v1", CHUNKED, chunks(end)) for end in (b"\r\n0\r\n\r\n", b"\r\n0\r\nA: b\r\n\r\n")),
    *(Case("refused", review(), "v1", CHUNKED, chunks(end)) for end in (b"", b"\r\n", b"\r\n0\r\n", b"xx0\r\n\r\n")),
    Case("admitted", BETA.replace("UID", "other"), "v1beta1"),
    Case("admitted", f'{{"response":{{"allowed":true,{PATCH}}}}}', "v1beta1"),
    Case("admitted", review(f'{PATCH},"patchType":"Merge"', version="v1beta1"), "v1beta1"),
    Case("admitted", review('"patchType":"JSONPatch"', version="v1beta1"), "v1beta1"),
    Case("denied", '{"response":{}}', "v1beta1"),
    Case("refused", "{}", "v1beta1"),
    Case("refused", review(), "v1beta1"),
    Case("refused", BETA.replace("AdmissionReview", "Other"), "v1beta1"),
    Case("refused", review('"warnings":[1]', version="v1beta1"), "v1beta1"),
]
