"""Claims that change, and outages of LINSTOR and of the extender."""

from podconform import (
    Admission,
    Capability,
    Environment,
    Feature,
    Findings,
    Inconclusive,
    Outages,
    Release,
    Timeout,
    merge_values,
    name_of,
    requires,
    runs_after,
)
from podconform.linstor.claims import Claims
from podconform.linstor.provisioner import DATA_NODES, DECOY, NODE_A, NODE_C, Storage
from podconform.linstor.simulator import UP_TO_DATE

WITHIN_SECONDS = 15
LOCAL_ONLY = {"metadata": {"annotations": {"stork.libopenstorage.org/preferLocalNodeOnly": "true"}}}


@runs_after("availability/burst")
@requires(Feature.LINSTOR_SCHEDULING)
def test_claim_and_pod_back_to_back(admission: Admission) -> None:
    """A pod that is created right after its LINSTOR claim MUST be routed."""
    races = 200

    with admission.answering():
        lost = Claims(admission).lost_races(races)

    assert not lost, f"{admission.webhook} did not route {lost} of {races} pods that came right after their claim"


@runs_after("availability/claim-and-pod-back-to-back")
@requires(Feature.LINSTOR_SCHEDULING)
def test_claim_replaced(admission: Admission) -> None:
    """When a claim is deleted and made again with another class, the next pod MUST be routed by the new class."""
    claims = Claims(admission)
    claims.create("data", on_linstor=False)

    with admission.answering():
        for on_linstor in (True, False) * 5:
            claims.replace("data", on_linstor=on_linstor)
            claims.expect_known("data")


@runs_after("availability/rolling-restart")
@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_scheduled_without_linstor(storage: Storage) -> None:
    """While LINSTOR is slow, answers errors or is down, a routed pod MUST still be scheduled within seconds."""
    storage.bound_claim("data", {NODE_A: UP_TO_DATE})
    storage.schedule_one("data", "with LINSTOR up", timeout=Timeout.WORK)

    for fault in ("slow", "errors", "down"):
        with storage.linstor.failing(fault):
            calls = storage.linstor.calls()
            storage.schedule_one("data", f"with LINSTOR's fault {fault!r}", timeout=WITHIN_SECONDS)
            assert storage.linstor.calls() > calls, f"LINSTOR was never asked, so its fault {fault!r} shows nothing"


@runs_after("availability/api-server-restart")
@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_scheduled_without_extender(environment: Environment, storage: Storage, release: Release) -> None:
    """While the extender is down, a routed pod MUST still be scheduled within seconds."""
    storage.bound_claim("data", {NODE_A: UP_TO_DATE})

    Outages(environment.cluster, release).stop_extender()
    calls = storage.linstor.calls()
    storage.schedule_one("data", "with the extender down", timeout=Timeout.NEW_LEADER)
    storage.schedule_one("data", "with the extender down", timeout=WITHIN_SECONDS)

    if storage.linstor.calls() > calls:
        raise Inconclusive("LINSTOR is still asked, so the suite did not manage to stop the extender")


@runs_after("availability/scheduled-without-linstor")
@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_offline_node_avoided_with_slow_resources(storage: Storage) -> None:
    """While only LINSTOR's view of resources is slow, a pod MUST NOT be bound to a node that it lists as offline."""
    storage.linstor.set_nodes({DECOY: "OFFLINE"})
    storage.linstor.flag_node(NODE_C, "EVACUATE")  # only the view tells whether the pod may go there
    storage.bound_claim("data", {NODE_A: UP_TO_DATE})
    storage.schedule_one("data", "with LINSTOR up", timeout=Timeout.WORK)

    with storage.linstor.failing("slow", "/v1/view/resources"):
        node = storage.place(storage.pod("database", "data"))
    storage.schedule_one("data", "with LINSTOR up again", timeout=WITHIN_SECONDS)

    assert node in DATA_NODES, f"the pod was bound to {node}, where LINSTOR is offline"


@runs_after("availability/scheduled-without-linstor")
@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_local_only_waits_for_linstor(storage: Storage) -> None:
    """A pod with `preferLocalNodeOnly` MUST be bound only to its data, even if it has to wait for a slow LINSTOR."""
    storage.bound_claim("data", {NODE_A: UP_TO_DATE})
    storage.schedule_one("data", "with LINSTOR up", timeout=Timeout.WORK)

    with storage.linstor.failing("slow", "/v1/view/resources"):
        pod = storage.route(merge_values(storage.pod("database", "data"), LOCAL_ONLY))
        storage.wait_until_tried(pod)
    node = storage.node_of(name_of(pod), timeout=Timeout.NEW_LEADER)

    assert node == NODE_A, f"the pod was bound to {node}, and its data is on {NODE_A}"


@runs_after("availability/scheduled-without-linstor")
@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_blind_placement_reported(storage: Storage, findings: Findings) -> None:
    """A pod that is placed while LINSTOR answers only errors SHOULD get a Warning event that says so."""
    storage.bound_claim("data", {NODE_A: UP_TO_DATE})
    storage.schedule_one("data", "with LINSTOR up", timeout=Timeout.WORK)

    with storage.linstor.failing("errors"):
        pod = storage.route(storage.pod("database", "data"))
        storage.node_of(name_of(pod))

    if not storage.is_told(pod, "Warning", "LINSTOR"):
        findings.warn("the pod was placed with no answer from LINSTOR, and has no Warning event about it")


@runs_after("availability/scheduled-without-linstor")
@requires(Feature.LINSTOR_SCHEDULING, Capability.DISPOSABLE)
def test_endless_reply_from_linstor(storage: Storage) -> None:
    """The extender MUST hang up on an endless reply from LINSTOR before 256 MiB, and the pod still be scheduled."""
    storage.bound_claim("data", {NODE_A: UP_TO_DATE})
    storage.schedule_one("data", "with LINSTOR up", timeout=Timeout.WORK)
    begun_before, read_before = storage.linstor.endless_replies()

    with storage.linstor.failing("endless"):
        storage.schedule_one("data", "with LINSTOR's replies endless", timeout=WITHIN_SECONDS)
    begun, read = storage.linstor.endless_replies()

    if begun == begun_before:
        raise Inconclusive("LINSTOR was never asked, so its endless reply shows nothing")
    assert read == read_before, "the extender read 256 MiB of one reply from LINSTOR"
