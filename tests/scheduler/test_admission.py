"""The webhook as a real process, against a fake API server."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonpatch
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from support.fake_api import FakeApi
from support.loopback import write_kubeconfig
from support.scheduler_servers import Webhook, until
from support.storage_objects import LINSTOR, claim, ephemeral, pod, review, storage_class, volume

CASES = yaml.safe_load((Path(__file__).parent / "cases" / "admission.yaml").read_text())


@pytest.fixture(scope="module")
def api():
    classes = [storage_class(it["name"], it["provisioner"]) for it in CASES["classes"]]
    volumes = [volume(it["name"], it["driver"]) for it in CASES["volumes"]]
    claims = [
        claim(it["name"], it.get("class"), it.get("volume"), annotations=it.get("annotations"))
        for it in CASES["claims"]
    ]
    more_than_a_page = [claim(f"filler-{n}", "replicated") for n in range(1100)]
    with FakeApi([*classes, *volumes, *claims, *more_than_a_page]) as api:
        yield api


@pytest.fixture(scope="module")
def webhook(api, tmp_path_factory):
    folder = tmp_path_factory.mktemp("webhook")
    with Webhook(folder, write_kubeconfig(folder, api.url)) as webhook:
        yield webhook.wait_until_ready()
        assert "Traceback" not in webhook.log
        assert "reloading is off" not in webhook.log


@pytest.mark.parametrize("case", CASES["cases"], ids=lambda case: case["name"])
def test_case(webhook, case):
    assert webhook.routes(pod(*case.get("claims", []), **case.get("spec", {}))) == case["mutated"]


def test_missing_claim_is_named_in_a_warning(webhook):
    (warning,) = webhook.review(pod("absent"))["warnings"]
    assert "'absent' does not exist" in warning


@pytest.mark.parametrize("name", ["..", "a/b", "bound?watch=1", "Ünï\ncode", "x" * 5000], ids=lambda name: name[:9])
def test_impossible_claim_name_causes_no_call_and_a_clean_warning(api, webhook, name):
    calls = len(api.calls)
    (warning,) = webhook.review(pod(name))["warnings"]
    assert warning.isascii() and warning.isprintable() and len(warning) < 400
    assert len(api.calls) == calls


def test_namespace_comes_from_the_request(webhook):
    unnamed = pod("bound") | {"metadata": {"generateName": "web-"}}
    assert webhook.routes(unnamed)
    assert webhook.review(pod("bound"), namespace="elsewhere")["patch"] == []


def test_absent_scheduler_is_added_and_present_one_replaced(webhook):
    bare = {"spec": {"volumes": pod("bound")["spec"]["volumes"]}}
    assert [operation["op"] for operation in webhook.review(bare)["patch"]] == ["add"]
    assert [operation["op"] for operation in webhook.review(pod("bound"))["patch"]] == ["replace"]


def test_cached_pods_cost_no_call(api, webhook):
    calls = len(api.calls)
    answers = [webhook.routes(pod(name)) for name in ("bound", "unbound", "filler-1099", "other")]
    assert answers == [True, True, True, False]
    assert len(api.calls) == calls


def test_claim_volume_and_class_ahead_of_the_watch_are_read_live(api, webhook):
    api.put(claim("a", "", "pv-a"), volume("pv-a"), claim("b", "new"), storage_class("new"), announce=False)
    assert webhook.routes(pod("a"))
    assert webhook.routes(pod("b"))


@pytest.mark.slow
def test_burst_of_new_claims_misses_no_pod(api, webhook):
    def create(number):
        api.put(claim(f"burst-{number}", "replicated"), announce=False)
        return webhook.routes(pod(f"burst-{number}"))

    with ThreadPoolExecutor(50) as pool:
        assert all(pool.map(create, range(200)))


def test_claim_recreated_ahead_of_the_watch_is_not_judged_by_the_old_one(api, webhook):
    cached = webhook.metric("cache_objects")
    api.put(claim("reborn", "nfs", deletionTimestamp="2026-01-01T00:00:00Z"))
    until(lambda: webhook.metric("cache_objects") == cached + 1)
    api.put(claim("reborn", "replicated"), announce=False)
    assert webhook.routes(pod("reborn"))


def test_deleted_claim_is_forgotten(api, webhook):
    cached = webhook.metric("cache_objects")
    large = claim("brief", "replicated", annotations={"note": "x" * 300_000})
    api.put(large)
    until(lambda: webhook.metric("cache_objects") == cached + 1)
    api.delete(large)
    until(lambda: not webhook.routes(pod("brief")))
    assert webhook.metric("cache_objects") == cached


def test_default_class(api, webhook):
    api.put(claim("classless"), claim("no-class", ""))
    assert not webhook.routes(pod("classless"))

    ours = storage_class("ours", default=True)
    api.put(ours, announce=False)
    assert webhook.routes(pod("classless"))
    assert webhook.routes(pod(volumes=[ephemeral()]))
    assert not webhook.routes(pod("no-class"))
    assert not webhook.routes(pod(volumes=[ephemeral(storageClassName="")]))

    newer = storage_class("theirs", "nfs.csi.k8s.io", default=True, created="2026-02-01T00:00:00Z")
    api.put(ours, newer)
    until(lambda: not webhook.routes(pod("classless")))
    api.delete(ours)
    api.delete(newer)


def test_failing_api_server_gives_a_warning_and_cached_claims_still_count(api, webhook, monkeypatch):
    monkeypatch.setattr(api, "refusals", {("get", "persistentvolumeclaims"): 500})
    errors = webhook.metric("admission_decisions_total", decision="error")
    assert "could not read" in webhook.review(pod("uncached"))["warnings"][0]
    assert webhook.metric("admission_decisions_total", decision="error") == errors + 1
    assert webhook.routes(pod("uncached", "bound"))


def test_hanging_api_server_does_not_hang_the_review(api, webhook, monkeypatch):
    monkeypatch.setattr(api, "hanging", {"get"})
    assert webhook.review(pod("uncached", "bound"), path="/mutate?timeout=1s")["patch"]


@pytest.mark.parametrize(
    "request_fields",
    [
        {"operation": "UPDATE"},
        {"operation": "DELETE", "object": None},
        {"operation": "CONNECT"},
        {"subResource": "binding"},
        {"kind": {"group": "apps", "version": "v1", "kind": "Deployment"}},
        {"kind": {"group": "example.com", "version": "v1", "kind": "Pod"}},
        {"object": {}},
        {"object": {"metadata": None, "spec": {"volumes": None, "containers": None}}},
        {"object": {"spec": {"volumes": [None, 1, {"persistentVolumeClaim": None}, {"ephemeral": []}]}}},
    ],
    ids=json.dumps,
)
def test_admitted_unchanged(webhook, request_fields):
    response = webhook.review(pod("bound"), **request_fields)
    assert (response["patch"], response["warnings"]) == ([], [])


def test_answers_in_the_version_asked(webhook):
    reply = webhook.post("/mutate", review(pod("bound")) | {"apiVersion": "admission.k8s.io/v1beta1"})
    assert (reply["apiVersion"], reply["kind"]) == ("admission.k8s.io/v1beta1", "AdmissionReview")


MALFORMED = {
    "empty": b"",
    "cut off": b'{"request": {"uid": "1"',
    "not UTF-8": b'{"request": {"uid": "\xff"}}',
    "array": b"[]",
    "too deep": b"[" * 100_000,
    "no request": b'{"kind": "AdmissionReview"}',
    "no uid": json.dumps(review(pod(), uid=7)),
    "no pod": json.dumps(review(None)),
    "unknown version": json.dumps(review(pod()) | {"apiVersion": "admission.k8s.io/v9"}),
}


@pytest.mark.parametrize("body", MALFORMED.values(), ids=MALFORMED)
def test_malformed_review_gets_400(webhook, body):
    assert webhook.request("POST", "/mutate", body=body).status == 400
    assert webhook.routes(pod("bound"))


def test_wrong_path_and_method(webhook):
    assert webhook.request("POST", "/validate", json=review(pod("bound"))).status == 404
    assert webhook.request("GET", "/mutate").status == 405


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % (20 * 2**20 + 1), b" 413 "),
        (b"not HTTP at all\r\n\r\n", b" 400 "),
    ],
    ids=["oversized", "garbage"],
)
def test_refused_before_any_body_is_sent(webhook, head, status):
    plain = socket.create_connection(("127.0.0.1", webhook.port), timeout=30)
    with webhook.tls.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        connection.sendall(head)
        assert status in connection.recv(64)
    assert webhook.routes(pod("bound"))


def test_size_limit(webhook):
    assert webhook.routes(pod("bound", annotations={"large": "x" * 19 * 2**20}))
    assert webhook.request("POST", "/mutate", body=(b" " * 2**20 for _ in range(21)), chunked=True).status == 413


def test_metrics_and_log(webhook):
    def counts():
        routed = webhook.metric("admission_decisions_total", decision="routed")
        return routed, webhook.metric("request_duration_seconds_count", path="/mutate")

    routed, timed = counts()
    webhook.routes(pod("bound") | {"metadata": {"name": "two\nlines"}})
    assert counts() == (routed + 1, timed + 1)
    until(lambda: r"Pod 'apps/two\nlines' goes to scheduler linstor" in webhook.log)


scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text("a/~é\n", max_size=3)
keys = st.sampled_from(["a/~b", "claimName", "driver", "metadata", "schedulerName", "spec", "volumeClaimTemplate"])
anything = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=4)
linstor_volumes = [*pod("bound")["spec"]["volumes"], {"csi": {"driver": LINSTOR}}]
odd_volumes = st.dictionaries(st.sampled_from(["persistentVolumeClaim", "csi", "ephemeral", "image"]), anything)
specs = st.fixed_dictionaries(
    {"volumes": st.lists(st.sampled_from(linstor_volumes) | odd_volumes, min_size=1, max_size=3)},
    optional={
        "schedulerName": st.sampled_from([None, "", "default-scheduler", "linstor", "other", 0, [], {}]),
        "nodeName": st.sampled_from([None, "", "node-a"]),
        "fieldOfTheFuture": anything,
    },
)


@pytest.mark.slow
def test_patch_touches_the_scheduler_name_or_nothing(webhook):
    patched = []

    @settings(derandomize=True, database=None, deadline=None, max_examples=200)
    @given(
        st.fixed_dictionaries({"spec": specs | specs | anything}, optional={"metadata": anything, "status": anything})
    )
    def check(sent):
        response = webhook.review(sent)
        assert not any("failed" in warning for warning in response["warnings"])
        patched.append(bool(response["patch"]))
        if response["patch"]:
            assert [operation["path"] for operation in response["patch"]] == ["/spec/schedulerName"]
            stored = jsonpatch.apply_patch(sent, response["patch"])
            assert stored == sent | {"spec": sent["spec"] | {"schedulerName": "linstor"}}
            assert webhook.review(stored)["patch"] == []

    check()
    assert 10 < sum(patched) < len(patched)
