"""The pure parts: the default class, matching nodes, finding replicas and scoring."""

import pytest

from linstor_scheduler.extender.facts import Facts
from linstor_scheduler.extender.nodes import Node, Place, Satellite, Satellites
from linstor_scheduler.extender.placement import Layout, judge, score
from linstor_scheduler.extender.replicas import Copies, VolumeId, copies, holders
from linstor_scheduler.storage import StorageClass, pick_default


def test_newest_default_class_wins_then_the_first_name():
    classes = [
        StorageClass("c", "", True, "2026-02"),
        StorageClass("b", "", True, "2026-02"),
        StorageClass("a", "", True, "2026-01"),
        StorageClass("not-default", "", False, "2026-03"),
    ]
    assert pick_default(classes).name == "b"
    assert pick_default(classes[3:]) is None


SATELLITES = [
    {"name": "Node-A", "net_interfaces": [{"address": "192.0.2.1"}, {"address": "192.0.2.9"}]},
    {"name": "node-b.example.com", "net_interfaces": [{"address": "192.0.2.2"}, {"address": "192.0.2.9"}]},
    {"name": "twin.east"},
    {"name": "twin.west"},
]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (Node("node-a"), "node-a"),
        (Node("node-a.example.com"), "node-a"),
        (Node("node-b"), "node-b.example.com"),
        (Node("i-0123", hostname="NODE-A"), "node-a"),
        (Node("i-0123", addresses=("192.0.2.2",)), "node-b.example.com"),
        (Node("node-a", addresses=("192.0.2.2",)), "node-a"),
        (Node("node-a1"), None),
        (Node("node-b.example.org"), None),
        (Node("twin"), None),
        (Node("i-0123", addresses=("192.0.2.9",)), None),
    ],
)
def test_matching(node, expected):
    found = Satellites(map(Satellite.parse, SATELLITES)).of(node)
    assert (found and found.name) == expected


def drbd(*states, **fields):
    volumes = [{"volume_number": number, "state": {"disk_state": state}} for number, state in enumerate(states)]
    return {"layer_object": {"type": "DRBD"}, "volumes": volumes} | fields


@pytest.mark.parametrize(
    ("handle", "replica", "counts"),
    [
        ("data", drbd("UpToDate"), True),
        ("data/1", drbd("Inconsistent", "UpToDate"), True),
        ("data/1", drbd("UpToDate", "Outdated"), False),
        ("data", drbd("UpToDate", flags=["DELETE"]), False),
        ("data", {"layer_object": {"type": "DRBD"}}, False),
        ("data", {"layer_object": {"type": "LUKS", "children": [{"type": "DRBD"}]}}, False),
        ("data", {"layer_object": {"type": "LUKS", "children": [{"type": "STORAGE"}]}}, True),
        ("data", {"layer_object": {"type": "NVME"}, "flags": ["DISKLESS", "NVME_INITIATOR"]}, False),
        ("data", {"layer_object": {"type": "STORAGE"}, "flags": ["INACTIVE"]}, False),
        ("data", drbd("UpToDate", flags=["EVACUATE"]), False),
        ("data", {"layer_object": {"type": "STORAGE"}, "flags": ["EVACUATE"]}, True),
        ("other", drbd("UpToDate"), False),
    ],
)
def test_which_replicas_count(handle, replica, counts):
    found = holders([VolumeId.parse(handle)], [{"name": "Data", "node_name": "Node-A"} | replica])
    assert found == [{"node-a"} if counts else set()]


def scores(nodes, *volumes, offline=()):
    satellites = Satellites(Satellite(node.name, "OFFLINE" if node.name in offline else "ONLINE") for node in nodes)
    return score(nodes, Layout(satellites, volumes, nodes))


SPREAD = [
    Node("replica", place=Place("eu", "a", "1")),
    Node("rack", place=Place("eu", "a", "1")),
    Node("zone", place=Place("eu", "a", "2")),
    Node("region", place=Place("eu", "b", "1")),
    Node("abroad", place=Place("us", "a", "1")),
    Node("unlabelled"),
]


def test_closer_scores_higher():
    assert scores(SPREAD, {"replica"}) == [10, 5, 2, 1, 0, 0]


def test_replica_on_an_offline_node_attracts_nothing():
    assert scores(SPREAD, {"replica"}, offline={"replica"}) == [0] * 6


def test_one_more_local_volume_wins_among_many():
    assert scores([Node("a"), Node("b")], *[{"a", "b"}] * 99, {"b"}) == [9, 10]


def kept(nodes, found, *, local_only=False, all_provisioned=True, offered="ab"):
    satellites = None if nodes is None else Satellites.parse(nodes)
    known = Facts(satellites, found, {}, ["a call"] if None in (nodes, found) else [])
    rejected = judge([*map(Node, offered)], known, local_only=local_only, all_provisioned=all_provisioned)
    return "".join(name for name in offered if name not in rejected)


def a_flagged(*flags):
    return [
        {"name": "a", "connection_status": "ONLINE", "flags": [*flags]},
        {"name": "b", "connection_status": "ONLINE"},
    ]


@pytest.mark.parametrize("flag", ["EVACUATE", "DELETE", "EVICTED"])
@pytest.mark.parametrize(
    ("on_a", "expected"),
    [
        ({"one": [], "two": ["EVACUATE"]}, "ab"),
        ({"one": ["DISKLESS", "TIE_BREAKER"], "two": ["INACTIVE"]}, "ab"),
        ({"one": []}, "b"),
        ({"one": [], "two": ["DELETE"]}, "b"),
    ],
)
def test_a_flagged_node_stays_only_with_every_resource_on_it(flag, on_a, expected):
    view = [{"name": name, "node_name": "A", "flags": flags} for name, flags in on_a.items()]
    found = copies([VolumeId("one"), VolumeId("two")], view)
    assert kept(a_flagged(flag), found) == expected
    assert kept(a_flagged(flag), found, all_provisioned=False) == "b"


def test_other_node_flags_close_nothing():
    assert kept(a_flagged("QIGNORE", "NEWER"), []) == "ab"


def test_without_the_view_a_flagged_node_is_the_last_resort():
    assert kept(a_flagged("EVACUATE"), None) == "b"
    assert kept(a_flagged("EVACUATE"), None, offered="a") == "a"
    assert kept(a_flagged("EVACUATE"), None, offered="a", all_provisioned=False) == ""
    assert kept([{"name": "a", "connection_status": "OFFLINE"}], None, offered="a") == ""


def test_a_pod_that_must_be_local_waits_for_both_answers():
    on_a = [Copies(frozenset("a"), frozenset("a"))]

    assert kept(a_flagged(), on_a, local_only=True) == "a"
    assert kept(None, on_a, local_only=True) == kept(a_flagged(), None, local_only=True) == ""
    assert kept(None, on_a) == kept(a_flagged(), None) == "ab"
