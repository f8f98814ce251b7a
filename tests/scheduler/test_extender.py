"""The extender as a real process, against a fake API server and the LINSTOR simulator."""

import signal
from pathlib import Path

import pytest
import yaml

from podconform_fixtures.linstor_simulator.state import parse_state
from support.fake_api import FakeApi
from support.loopback import write_kubeconfig
from support.scheduler_servers import Extender, simulator, until
from support.storage_objects import LINSTOR, bound_claim, claim, ephemeral, node, pod, storage_class, volume

CASES = yaml.safe_load((Path(__file__).parent / "cases" / "extender.yaml").read_text())
STATE = {"nodes": CASES["nodes"], "resources": CASES["resources"]}
EVERY_NODE = [*CASES["nodes"], "node-e"]
ONLINE = ["node-a", "node-b", "node-c"]
LOCAL_ONLY = {"stork.libopenstorage.org/preferLocalNodeOnly": "true"}


@pytest.fixture(scope="module")
def api():
    claims = [item for name in CASES["resources"] for item in bound_claim(name)]
    with FakeApi([storage_class("replicated"), *claims, *map(node, EVERY_NODE)]) as api:
        yield api


@pytest.fixture(scope="module")
def linstor():
    with simulator() as linstor:
        yield linstor


@pytest.fixture(autouse=True)
def healthy_linstor(linstor):
    linstor.replace(parse_state(STATE))


@pytest.fixture(scope="module")
def extender(api, linstor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("extender")
    with Extender(folder, write_kubeconfig(folder, api.url), "-verbose", LS_CONTROLLERS=linstor.address) as extender:
        yield extender.wait_until_ready()
        extender.process.send_signal(signal.SIGTERM)
        assert extender.process.wait(30) == 0
        assert "Traceback" not in extender.log


def best(scores):
    return [name for name, score in scores.items() if score == max(scores.values())]


@pytest.mark.parametrize("form", ["NodeNames", "Nodes"])
@pytest.mark.parametrize("case", CASES["cases"], ids=lambda case: case["name"])
def test_case(extender, case, form):
    def offer(names):
        return names if form == "NodeNames" else {"items": [node(name) | {"future": 1} for name in names]}

    sent = pod(*case["claims"], annotations=case.get("annotations"))
    kept = case.get("kept", ONLINE)
    reply = extender.post("/filter", {"Pod": sent, form: offer(EVERY_NODE)})
    assert reply.keys() == {form, "FailedNodes", "FailedAndUnresolvableNodes", "Error"}
    assert (reply[form], reply["Error"]) == (offer(kept), "")
    assert reply["FailedAndUnresolvableNodes"].keys() == set(EVERY_NODE) - set(kept)

    scores = {it["Host"]: it["Score"] for it in extender.post("/prioritize", {"Pod": sent, form: offer(kept)})}
    assert best(scores) == case.get("best", kept)
    assert all(score in range(11) for score in scores.values())


def test_reasons(extender):
    reply = extender.post("/filter", {"pod": pod("local", annotations=LOCAL_ONLY), "nodenames": EVERY_NODE[1:]})
    assert reply["FailedAndUnresolvableNodes"] == {
        "node-b": "node(s) lack an up-to-date replica of a LINSTOR volume",
        "node-d": "node(s) are OFFLINE in LINSTOR",
        "node-e": "node(s) are not known to LINSTOR",
    }


@pytest.mark.parametrize(
    "sent",
    [
        pod("waiting", annotations=LOCAL_ONLY),
        pod(volumes=[ephemeral(storageClassName="replicated")]),
        pod(volumes=[{"name": "inline", "csi": {"driver": LINSTOR}}]),
    ],
    ids=["unbound claim", "ephemeral volume", "inline volume"],
)
def test_volume_yet_to_be_made_may_go_to_any_online_node(api, extender, sent):
    api.put(claim("waiting", "replicated"))
    assert extender.kept(sent, EVERY_NODE) == ONLINE
    assert best(extender.scores(sent, ONLINE)) == ONLINE


def test_ephemeral_volume_is_found_by_its_claim(api, extender):
    api.put(*bound_claim("job-scratch", handle="local"))
    sent = pod(volumes=[ephemeral(storageClassName="replicated")])
    sent["metadata"]["name"] = "job"
    assert best(extender.scores(sent, ONLINE)) == ["node-c"]


def test_claim_bound_ahead_of_the_watch(api, extender):
    cached = extender.metric("cache_objects")
    api.put(claim("late", "replicated"))
    until(lambda: extender.metric("cache_objects") == cached + 1)
    api.put(*bound_claim("late", handle="LOCAL/0"), announce=False)
    assert best(extender.scores(pod("late"), ONLINE)) == ["node-c"]


def test_other_pods_cost_no_call(api, linstor, extender):
    api.put(claim("foreign", "nfs", "pv-foreign"), volume("pv-foreign", driver="nfs.csi.k8s.io"))
    calls = linstor.calls
    assert extender.kept(pod("foreign", "absent"), EVERY_NODE) == EVERY_NODE
    assert linstor.calls == calls


def test_names_are_completed_from_the_node_cache(api, linstor, extender):
    rack = {"linstor/rack": "r1"}
    cached = extender.metric("cache_objects", resource="nodes")
    api.put(node("holder", address="192.0.2.7", labels=rack), node("near", labels=rack), node("far"))
    until(lambda: extender.metric("cache_objects", resource="nodes") == cached + 3)
    nodes = {"storage-1": {"address": "192.0.2.7"}, "near": "ONLINE", "far": "ONLINE"}
    linstor.replace(parse_state({"nodes": nodes, "resources": {"local": {"storage-1": {"layer": "STORAGE"}}}}))
    assert extender.scores(pod("local"), ["holder", "near", "far"]) == {"holder": 10, "near": 5, "far": 0}
    assert best(extender.scores(pod("local"), ["near", "far"])) == ["near"]


@pytest.mark.parametrize("count", [20, 200])
def test_two_calls_however_many_volumes(api, linstor, extender, count):
    names = [f"pvc-{count}-{number:036}" for number in range(count)]
    cached = extender.metric("cache_objects")
    api.put(*(item for name in names for item in bound_claim(name)))
    until(lambda: extender.metric("cache_objects") == cached + 2 * count)
    linstor.replace(parse_state(STATE | {"resources": {name: {"node-b": {"layer": "STORAGE"}} for name in names}}))
    calls = linstor.calls
    assert extender.kept(pod(*names, annotations=LOCAL_ONLY), EVERY_NODE) == ["node-b"]
    assert best(extender.scores(pod(*names), ONLINE)) == ["node-b"]
    assert linstor.calls == calls + 4


@pytest.mark.parametrize("fault", ["errors", "down", "slow", "endless"])
def test_without_linstor_every_node_is_kept(linstor, extender, fault):
    unavailable = extender.metric("extender_decisions_total", decision="linstor-unavailable")
    linstor.replace(parse_state(STATE | {"fault": fault}))
    assert extender.kept(pod("local"), EVERY_NODE) == EVERY_NODE
    assert best(extender.scores(pod("local"), EVERY_NODE)) == EVERY_NODE
    assert extender.metric("extender_decisions_total", decision="linstor-unavailable") == unavailable + 2
    assert extender.metric("linstor_up") == 0

    linstor.replace(parse_state(STATE))
    until(lambda: has_both_answers(extender))
    assert extender.metric("linstor_up") == 1


def has_both_answers(extender):
    applied = extender.metric("extender_decisions_total", decision="applied")
    extender.scores(pod("local"), ONLINE)
    return extender.metric("extender_decisions_total", decision="applied") > applied


@pytest.mark.parametrize(
    ("failing", "kept", "highest"), [("/v1/view/resources", ONLINE, ONLINE), ("/v1/nodes", EVERY_NODE, ["node-c"])]
)
def test_the_call_that_answered_is_used(linstor, extender, failing, kept, highest):
    partly = extender.metric("extender_decisions_total", decision="partly-applied")
    linstor.replace(parse_state(STATE | {"fault": "errors", "fault_path": failing}))
    assert extender.kept(pod("local"), EVERY_NODE) == kept
    assert best(extender.scores(pod("local"), ONLINE)) == highest
    assert extender.metric("extender_decisions_total", decision="partly-applied") == partly + 1


@pytest.mark.parametrize("failing", ["/v1/nodes", "/v1/view/resources"])
def test_a_pod_that_must_be_local_is_refused_with_the_call_that_failed(linstor, extender, failing):
    linstor.replace(parse_state(STATE | {"fault": "errors", "fault_path": failing}))
    reply = extender.post("/filter", {"Pod": pod("local", annotations=LOCAL_ONLY), "NodeNames": ONLINE})
    (reason,) = set(reply["FailedAndUnresolvableNodes"].values())
    assert reply["NodeNames"] == []
    assert f"preferLocalNodeOnly, with no answer from LINSTOR's {failing}" in reason and "HTTP 500" in reason


def test_a_pod_that_must_be_local_waits_while_its_claims_cannot_be_read(api, extender, monkeypatch):
    monkeypatch.setattr(api, "refusals", {("get", "persistentvolumeclaims"): 500})
    assert extender.kept(pod("uncached", annotations=LOCAL_ONLY), ONLINE) == []
    assert extender.kept(pod("uncached"), ONLINE) == ONLINE


POOLS = {"node-a": {"fast": {"free_gib": 100}}, "node-b": {"fast": {"free_gib": 5}, "slow": {}}, "node-c": {}}


@pytest.mark.parametrize(
    ("parameters", "annotations", "kept", "highest"),
    [
        ({}, {}, ONLINE, ["node-a", "node-b"]),
        ({"storagePool": "fast"}, {}, ONLINE, ["node-a"]),
        ({"storagePool": "fast"}, LOCAL_ONLY, ["node-a"], ["node-a"]),
        ({"storagePool": "slow", "allowRemoteVolumeAccess": "false"}, {}, ["node-b"], ["node-b"]),
        ({"storagePool": "absent", "layerList": "storage"}, {}, [], ONLINE),
    ],
)
def test_a_new_volume_goes_where_there_is_room(api, linstor, extender, request, parameters, annotations, kept, highest):
    name = f"new-{request.node.callspec.indices['kept']}"
    api.put(storage_class(name, **parameters), claim(name, name, size="10Gi"))
    linstor.replace(parse_state(STATE | {"pools": POOLS}))
    calls = linstor.calls
    assert extender.kept(pod(name, annotations=annotations), EVERY_NODE) == kept
    assert best(extender.scores(pod(name), ONLINE)) == highest
    assert linstor.calls <= calls + 4


def test_no_room_is_asked_for_a_claim_that_a_spare_volume_can_satisfy(api, linstor, extender):
    def offer(size):
        spare, cached = volume(f"spare-{size.lower()}"), extender.metric("cache_objects", resource="persistentvolumes")
        api.put(spare | {"spec": spare["spec"] | {"storageClassName": "static", "capacity": {"storage": size}}})
        until(lambda: extender.metric("cache_objects", resource="persistentvolumes") > cached)
        return extender.kept(pod("static"), ONLINE)

    api.put(storage_class("static", storagePool="absent", layerList="storage"), claim("static", "static", size="2Gi"))
    assert (offer("1Gi"), offer("2Gi")) == ([], ONLINE)


def test_without_the_pools_a_new_volume_may_go_to_any_online_node(api, linstor, extender):
    api.put(storage_class("unasked", storagePool="fast", layerList="storage"), claim("unasked", "unasked"))
    linstor.replace(parse_state(STATE | {"pools": POOLS, "fault": "errors", "fault_path": "/v1/view/storage-pools"}))
    assert extender.kept(pod("unasked"), EVERY_NODE) == ONLINE
    assert extender.kept(pod("unasked", annotations=LOCAL_ONLY), EVERY_NODE) == []


def test_a_placed_pod_gets_its_event(api, extender):
    def place(name, chosen):
        sent = pod("local", nodeName=chosen)
        sent["metadata"] |= {"name": name, "uid": f"uid-{name}"}
        extender.scores(sent, extender.kept(sent, EVERY_NODE))
        api.put(sent)

    place("near", "node-c")
    place("far", "node-a")
    until(lambda: extender.metric("events_total", result="sent") == 2)

    assert {event["regarding"]["name"]: event["note"] for _, event in api.created} == {
        "near": "Placed on node-c. Local: local.",
        "far": "Placed on node-a. Not local: local (on node-c). node-c scored lower.",
    }
    assert [extender.metric("placements_total", locality=it) for it in ("local", "remote", "blind")] == [1, 1, 0]


def test_the_view_is_asked_only_for_a_flagged_candidate(linstor, extender):
    linstor.replace(parse_state(STATE | {"nodes": CASES["nodes"] | {"node-a": {"flags": ["EVACUATE"]}}}))
    calls = linstor.calls
    assert extender.kept(pod("second"), ["node-b"]) == ["node-b"]
    assert linstor.calls == calls + 1
    assert extender.kept(pod("replicated"), ONLINE) == ONLINE
    assert extender.post("/filter", {"Pod": pod("second"), "NodeNames": ONLINE})["FailedAndUnresolvableNodes"] == {
        "node-a": "node(s) are flagged EVACUATE in LINSTOR and take no new resource"
    }


@pytest.mark.parametrize(
    ("form", "victim"), [("NodeNameToMetaVictims", {"UID": "u-1"}), ("NodeNameToVictims", {"metadata": {"uid": "u-1"}})]
)
@pytest.mark.parametrize(("claims", "kept"), [(["local"], ONLINE), ([], EVERY_NODE)])
def test_preemption_keeps_what_the_filter_would(extender, form, victim, claims, kept):
    offered = {name: {"Pods": [victim], "NumPDBViolations": 1} for name in EVERY_NODE}
    sent = {"Pod": pod(*claims), "NodeNameToVictims": None, "NodeNameToMetaVictims": None} | {form: offered}
    victims = {"Pods": [{"UID": "u-1"}], "NumPDBViolations": 1}
    assert extender.post("/preempt", sent) == {"NodeNameToMetaVictims": dict.fromkeys(kept, victims)}


@pytest.mark.parametrize(
    "victims", [None, [], {"": {}}, {"a": {"Pods": [{}]}}, {"a": {"NumPDBViolations": "1"}}], ids=str
)
def test_malformed_preemption_gets_400(extender, victims):
    assert extender.request("POST", "/preempt", json={"Pod": {}, "NodeNameToMetaVictims": victims}).status == 400


@pytest.mark.parametrize(
    ("sent", "names", "reason"),
    [
        (pod(), ["a"] * 10_001, b"more than 10,000 nodes"),
        (pod(), ["a." * 128], b"longer than 255"),
        (pod(*["local"] * 1001), ["a"], b"more than 1,000 claims"),
    ],
    ids=["nodes", "name", "claims"],
)
def test_request_past_a_limit_is_refused(extender, sent, names, reason):
    response = extender.request("POST", "/filter", json={"Pod": sent, "NodeNames": names})
    assert (response.status, reason in response.data) == (413, True)


@pytest.mark.parametrize("path", ["/filter", "/prioritize"])
@pytest.mark.parametrize(
    "document",
    [
        [],
        {"NodeNames": []},
        {"Pod": {}},
        {"Pod": {}, "NodeNames": "node-a"},
        {"Pod": {}, "NodeNames": [1]},
        {"Pod": {}, "Nodes": {"items": [{}]}},
    ],
    ids=str,
)
def test_malformed_request_gets_400(extender, path, document):
    assert extender.request("POST", path, json=document).status == 400


@pytest.mark.slow
@pytest.mark.parametrize("keys", [("Pod", "NodeNames"), ("pod", "nodenames")])
def test_a_very_large_pod_is_judged_like_a_small_one(api, extender, keys):
    api.put(*bound_claim("large-scratch", handle="local"))
    sent = pod(annotations=LOCAL_ONLY, volumes=[ephemeral()], containers=[{"args": [""] * 1_000_000}])
    sent["metadata"]["name"] = "large"
    assert extender.post("/filter", dict(zip(keys, (sent, EVERY_NODE), strict=True)))["NodeNames"] == ["node-c"]


def test_no_nodes_and_wrong_path(extender):
    assert extender.kept(pod("local"), []) == []
    assert extender.post("/prioritize", {"Pod": pod("local"), "Nodes": {"items": None}}) == []
    assert extender.request("POST", "/bind", json={}).status == 404
