"""Placement. The default scheduler prefers the decoy node, so only a working extender finds the data."""

from podconform import (
    Admission,
    Capability,
    Examples,
    Feature,
    Findings,
    Timeout,
    consistently,
    merge_values,
    name_of,
    requires,
    with_overlay,
)
from podconform.linstor.provisioner import DATA_NODES, DECOY, NODE_A, NODE_B, NODE_C, Storage, only_on
from podconform.linstor.simulator import DISKLESS, SYNCING, UP_TO_DATE, WITHOUT_DRBD


def misplaced(node: str, *wanted: str) -> str:
    return f"the pod was bound to {node}, and its data is on {' and '.join(wanted)}"


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_replicated_class(storage: Storage) -> None:
    """A pod with a replicated volume MUST be bound to a node with a replica, which a diskless node is not."""
    storage.bound_claim("data", {NODE_A: UP_TO_DATE, NODE_B: UP_TO_DATE, DECOY: DISKLESS})

    node = storage.place(storage.pod("database", "data"))

    assert node in (NODE_A, NODE_B), misplaced(node, NODE_A, NODE_B)


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_local_class(storage: Storage) -> None:
    """A pod whose volume has one replica and no DRBD, and so no disk state, MUST be bound to that node."""
    storage.bound_claim("data", {NODE_C: WITHOUT_DRBD}, "local")

    node = storage.place(storage.pod("database", "data"))

    assert node == NODE_C, misplaced(node, NODE_C)


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_default_class(storage: Storage) -> None:
    """A pod whose claim names no class MUST be bound to its data, when the default class is LINSTOR's."""
    storage.make_default_class()
    storage.bound_claim("data", {NODE_B: UP_TO_DATE}, None)

    node = storage.place(storage.pod("database", "data"))

    assert node == NODE_B, misplaced(node, NODE_B)


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_ephemeral_volume(storage: Storage) -> None:
    """A pod with a generic ephemeral volume of the default class MUST be bound to its data."""
    storage.make_default_class()
    storage.wait_until_routed(storage.pod("ephemeral-volume"))

    pod = storage.route(storage.pod("ephemeral-volume"))
    storage.provision(f"{name_of(pod)}-scratch", {NODE_A: UP_TO_DATE})
    node = storage.node_of(name_of(pod))

    assert node == NODE_A, misplaced(node, NODE_A)


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_syncing_replica_loses(storage: Storage) -> None:
    """An up-to-date replica MUST be preferred to one that is still in sync."""
    storage.bound_claim("data", {NODE_B: UP_TO_DATE, DECOY: SYNCING})

    node = storage.place(storage.pod("database", "data"))

    assert node == NODE_B, misplaced(node, NODE_B)


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_wait_for_first_consumer(storage: Storage) -> None:
    """A pod whose claim waits for it MUST be scheduled, to a node where LINSTOR can make the volume."""
    storage.linstor.set_nodes({DECOY: "OFFLINE"})
    storage.claim("data", "late-binding")

    pod = storage.route(storage.pod("database", "data"))
    selected = storage.node_selected_for("data")
    assert selected in DATA_NODES, f"the volume was asked for on {selected}, where LINSTOR is offline"
    storage.provision("data", {selected: UP_TO_DATE})
    node = storage.node_of(name_of(pod))

    assert node == selected, misplaced(node, selected)


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_new_volume_needs_its_pool(storage: Storage) -> None:
    """A new volume that allows no remote access MUST be asked for only on a node that has its class's pool."""
    storage.linstor.set_pools({NODE_B: {"fast": 100}})
    storage.claim("data", "late-binding-local")
    storage.claim("stranded", "late-binding-local")

    selected = storage.place_new("data")
    assert selected == NODE_B, f"the volume was asked for on {selected}, and only {NODE_B} has its pool"

    pod = storage.route(only_on(with_overlay(storage.pod("database", "stranded"), {}), NODE_A, DECOY))
    storage.expect_no_volume_asked_for(pod, "stranded", "which lacks its pool")


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_new_volume_needs_room(storage: Storage) -> None:
    """A new volume that fits on only one node MUST be asked for there."""
    storage.linstor.set_pools({node: {"pool": 2000 if node == NODE_C else 900} for node in (*DATA_NODES, DECOY)})
    storage.claim("data", "late-binding", "1000Gi")

    selected = storage.place_new("data")

    assert selected == NODE_C, f"the volume was asked for on {selected}, and only {NODE_C} has room for it"


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_new_volume_prefers_storage_nodes(storage: Storage) -> None:
    """A new volume MUST be asked for on a node with storage rather than on a diskless one."""
    storage.linstor.set_pools({DECOY: {}})
    storage.claim("data", "late-binding")

    selected = storage.place_new("data")

    assert selected in DATA_NODES, f"the volume was asked for on {selected}, which is diskless"


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_placement_explained(storage: Storage, findings: Findings) -> None:
    """A pod that is placed away from its data SHOULD get an event that names its claim and the node with the data."""
    storage.bound_claim("far-away", {NODE_A: UP_TO_DATE})

    pod = storage.route(only_on(storage.pod("database", "far-away"), NODE_B, DECOY))
    storage.node_of(name_of(pod))

    if not storage.is_told(pod, "Normal", "far-away", NODE_A):
        findings.warn(f"no event of the pod says that its claim far-away is on {NODE_A}")


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_stateful_set(storage: Storage, admission: Admission, examples: Examples) -> None:
    """Each pod of a StatefulSet MUST be bound to the node with its own data."""
    homes = [NODE_C, NODE_A, NODE_B]
    for ordinal, home in enumerate(homes):
        storage.bound_claim(f"data-database-{ordinal}", {home: UP_TO_DATE})
    storage.expect_decoy_by_default(storage.pod("database", "data-database-0"))
    template = {"spec": {"template": {"spec": storage.pod("database")["spec"]}}}

    with admission.answering():
        admission.store(merge_values(examples.load("storage/stateful-set")[0], template))
        nodes = [storage.node_of(f"database-{ordinal}") for ordinal in range(len(homes))]

    assert nodes == homes, f"the pods were bound to {nodes}, and their data is on {homes}"


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_virtual_machine_returns_to_its_data(storage: Storage, admission: Admission) -> None:
    """A virtual machine's pod that is deleted and made again MUST return to the node with all its disks."""
    storage.bound_claim("root", {NODE_A: UP_TO_DATE, NODE_B: UP_TO_DATE})
    storage.bound_claim("data", {NODE_B: UP_TO_DATE, DECOY: UP_TO_DATE})
    launcher = storage.pod("virtual-machine", "root", "data")

    first = storage.place(launcher)
    admission.sandbox.delete_pods()
    second = storage.node_of(name_of(storage.route(launcher)))

    assert (first, second) == (NODE_B, NODE_B), misplaced(f"{first} and then to {second}", NODE_B)


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_importer_on_a_rebound_claim(storage: Storage, admission: Admission) -> None:
    """A CDI importer MUST be bound to its volume, and so MUST the pod of the claim that the volume then moves to."""
    final = storage.claim("disk", "replicated")
    volume = storage.bound_claim("prime", {NODE_C: UP_TO_DATE})

    importer = storage.place(storage.pod("cdi-importer", "prime"))
    admission.sandbox.delete_pods()
    storage.rebind(volume, final)
    consumer = storage.place(storage.pod("virtual-machine", "disk"))

    assert (importer, consumer) == (NODE_C, NODE_C), misplaced(f"{importer} and the next to {consumer}", NODE_C)


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_offline_node_avoided(storage: Storage) -> None:
    """A pod MUST NOT be bound to a node where LINSTOR is offline, even if the only replica is there."""
    storage.linstor.set_nodes({DECOY: "OFFLINE"})
    storage.bound_claim("data", {DECOY: UP_TO_DATE})

    node = storage.place(storage.pod("database", "data"))

    assert node in DATA_NODES, f"the pod was bound to {node}, where LINSTOR is offline"


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_flagged_node_avoided(storage: Storage) -> None:
    """A pod MUST NOT be bound to a node that LINSTOR evacuates or deletes, if its volume is not there already."""
    storage.bound_claim("data", {NODE_A: UP_TO_DATE})
    away_from_its_data = only_on(storage.pod("database", "data"), NODE_B, DECOY)
    storage.expect_decoy_by_default(away_from_its_data)

    for flag in ("EVACUATE", "DELETE"):
        storage.linstor.flag_node(DECOY, flag)
        node = storage.node_of(name_of(storage.route(with_overlay(away_from_its_data, {}))))

        assert node == NODE_B, f"the pod was bound to {node}, which is flagged {flag}, so LINSTOR will not attach there"


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_flagged_node_keeps_its_volume(storage: Storage) -> None:
    """A pod MUST still be bound to a node that LINSTOR evacuates, if its only replica is there and cannot move."""
    storage.linstor.flag_node(NODE_C, "EVACUATE")
    storage.bound_claim("data", {NODE_C: WITHOUT_DRBD | {"flags": ["EVACUATE"]}}, "local")

    node = storage.place(storage.pod("database", "data"))

    assert node == NODE_C, misplaced(node, NODE_C)


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_no_eviction_from_offline_node(storage: Storage) -> None:
    """A pod that preempts MUST NOT have pods evicted from a node where LINSTOR is offline."""
    low, middle, high = map(storage.priority_class, (1, 2, 3))
    # The scheduler evicts the pod with the lowest priority, if the extender lets it.
    bystander = storage.fill(NODE_A, low)
    storage.fill(NODE_B, middle)
    storage.linstor.set_nodes({NODE_A: "OFFLINE"})
    storage.bound_claim("data", {NODE_A: UP_TO_DATE, NODE_B: UP_TO_DATE})
    urgent = merge_values(storage.pod("database", "data"), {"spec": {"priorityClassName": high}})

    node = storage.node_of_preemptor(storage.route(only_on(urgent, NODE_A, NODE_B)))

    assert node == NODE_B, f"the pod was bound to {node}, where LINSTOR is offline"
    assert not storage.is_evicted(bystander), f"a pod was evicted from {NODE_A} for nothing: LINSTOR is offline there"


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_scheduled_when_satellite_returns(storage: Storage) -> None:
    """A pod that waits for an offline satellite MUST be bound within 30 seconds of its return."""
    storage.linstor.set_nodes({NODE_A: "OFFLINE"})
    storage.bound_claim("data", {NODE_A: WITHOUT_DRBD}, "local")
    pod = storage.route(only_on(storage.pod("database", "data"), NODE_A))
    storage.expect_refused(pod, "where LINSTOR is offline")
    # The claim's and the pod's own last changes make the scheduler try again, which must not be what binds it.
    consistently(lambda: storage.expect_refused(pod, "where LINSTOR is offline"), seconds=4)

    storage.linstor.set_nodes({NODE_A: "ONLINE"})

    assert storage.node_of(name_of(pod), timeout=Timeout.DEFAULT) == NODE_A


@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_other_pods_untouched(storage: Storage, admission: Admission) -> None:
    """A pod with other storage, a missing claim, another scheduler or a node MUST be admitted unchanged."""
    storage.bound_claim("linstor", {NODE_A: UP_TO_DATE})
    storage.bound_claim("other", {}, "other-driver")
    storage.claim("classless", "")
    on_linstor = storage.pod("database", "linstor")

    with admission.answering():
        for pod in (
            storage.pod("database"),
            storage.pod("database", "other"),
            storage.pod("database", "classless", "missing"),
            merge_values(on_linstor, {"spec": {"schedulerName": "another-scheduler"}}),
            merge_values(on_linstor, {"spec": {"nodeName": DECOY}}),
        ):
            admission.submit(pod, owns=()).assert_intact()
