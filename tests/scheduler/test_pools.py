"""What a class asks of storage pools, and which satellites have room for it."""

import pytest

from linstor_scheduler.extender.placement import room_points
from linstor_scheduler.extender.pools import Need, Room, combine, parse_pools, rooms
from linstor_scheduler.storage import byte_count

GIB = 2**30


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [("10Gi", 10 * GIB), ("1.5Ki", 1536), ("5G", 5e9), ("2k", 2000), ("12e6", 12e6), ("1E", 1e18), ("1500m", 1)],
)
def test_quantities(quantity, expected):
    assert byte_count(quantity) == expected


@pytest.mark.parametrize("quantity", ["", "much", "-1Gi", "1e999", "9" * 400, "nan"])
def test_what_is_no_quantity_needs_no_room(quantity):
    assert byte_count(quantity) == 0


@pytest.mark.parametrize(
    ("parameters", "pools", "local"),
    [
        ({}, [], False),
        ({"linstor.csi.linbit.com/storagePool": "One two"}, ["one", "two"], False),
        ({"STORAGEPOOL": "one", "other.example/storagePool": "two"}, ["one"], False),
        ({"allowRemoteVolumeAccess": "False"}, [], True),
        ({"allowRemoteVolumeAccess": "- fromSame: [topology.kubernetes.io/zone]"}, [], False),
        ({"layerList": "luks storage"}, [], True),
        ({"layerList": "NVME storage"}, [], False),
        ({"layerList": "storage", "allowRemoteVolumeAccess": "true"}, [], False),
        ({"placementPolicy": "FollowTopology"}, [], False),
    ],
)
def test_a_class_is_read_as_linstor_csi_reads_it(parameters, pools, local):
    assert Need.of(parameters.items(), 7) == Need(frozenset(pools), local, (7,))


@pytest.mark.parametrize("parameters", [{"nodeList": "a b"}, {"placementPolicy": "AutoPlace"}])
def test_a_class_that_places_volumes_by_itself_needs_nothing_of_the_pods_node(parameters):
    assert Need.of(parameters.items(), 7) is None


def pools(*of_node):
    return parse_pools(
        {"storage_pool_name": name, "node_name": "A", "provider_kind": kind, "free_capacity": gib and gib * 2**20}
        for name, kind, gib in of_node
    )


@pytest.mark.parametrize(
    ("found", "gibs", "expected"),
    [
        (pools(("Data", "LVM", 10)), [10], Room.ENOUGH),
        (pools(("data", "ZFS", 9)), [10], Room.FULL),
        (pools(("data", "LVM", 9), ("other", "LVM", 99)), [10], Room.FULL),
        (pools(("data", "LVM", 6), ("more", "LVM", 6)), [10], Room.FULL),
        (pools(("data", "LVM", 6), ("more", "LVM", 6)), [5, 5], Room.ENOUGH),
        (pools(("data", "LVM", 9)), [5, 5], Room.FULL),
        (pools(("data", "LVM_THIN", 9)), [10], Room.MAYBE),
        (pools(("data", "ZFS_THIN", 0)), [10], Room.FULL),
        (pools(("data", "LVM", None)), [10], Room.MAYBE),
        (pools(("other", "LVM", 99)), [10], Room.NO_POOL),
        (pools(("data", "DISKLESS", 99)), [10], None),
    ],
)
def test_room(found, gibs, expected):
    (need,) = combine(Need(frozenset({"data", "more"}), True, (gib * GIB,)) for gib in gibs)
    assert rooms(need, found).get("a") == expected


def test_free_space_beats_overcommitting_which_beats_none():
    need = Need(frozenset(), False, (10 * GIB,))
    points = [room_points([need], pools(("data", *it)))["a"] for it in (("LVM", 10), ("LVM_THIN", 1), ("LVM", 1))]
    assert points == [100, 50, 0]
