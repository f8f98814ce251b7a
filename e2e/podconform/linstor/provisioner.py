"""Nodes, claims and volumes for placement checks. The suite plays the CSI provisioner."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import allure

from podconform import (
    CONTROL_MANAGER,
    Admission,
    ApiError,
    Environment,
    Json,
    Sandbox,
    TimedOut,
    Timeout,
    dig,
    eventually,
    expect,
    merge_values,
    name_of,
    precondition,
    with_overlay,
)
from podconform.linstor.simulator import DRIVER, simulator_of

NODE_A, NODE_B, NODE_C = DATA_NODES = ("node-a", "node-b", "node-c")
DECOY = "node-decoy"  # much larger than the others, so the default scheduler prefers it
DEFAULT_SCHEDULER = "default-scheduler"
_SIMULATED = "Placement: the scheduling checks' four nodes exist only in the API, and the suite provisions volumes."
# The node controller, where one runs, taints these nodes as unreachable.
ON_SIMULATED_NODES: Json = {
    "nodeSelector": {"podconform.io/simulated": "true"},
    "tolerations": [{"operator": "Exists"}],
    "terminationGracePeriodSeconds": 0,
}


@contextmanager
def simulated_nodes(environment: Environment) -> Iterator[None]:
    """The nodes, with the classes of the fixture `storage/classes`."""
    environment.simulates(_SIMULATED)
    holder = Sandbox(environment.api, environment.run_id)
    try:
        for obj in [*environment.examples.load("storage/nodes"), *environment.examples.load("storage/classes")]:
            holder.create(obj)
        yield
    finally:
        holder.clear()


class Storage:
    def __init__(self, admission: Admission) -> None:
        self._admission, self._sandbox, self._api = admission, admission.sandbox, admission.sandbox.api
        self._examples = admission.environment.examples
        self.linstor = simulator_of(admission.environment)
        self.linstor.reset()
        self.linstor.set_nodes(dict.fromkeys([*DATA_NODES, DECOY], "ONLINE"))

    @precondition()
    def make_default_class(self) -> None:
        name = name_of(self._sandbox.create(self._examples.load("storage/default-class")[0]))

        def in_force() -> None:
            claim = self._api.create(claim_of("trial", None), self._sandbox.namespace, dry_run=True)
            expect(dig(claim, "spec", "storageClassName") == name, "a new claim does not get it")

        eventually("the default class to take effect", in_force, in_a_row=3)

    def claim(self, name: str, storage_class: str | None, size: str = "1Gi") -> Json:
        """An unbound claim. With no class, the API server gives it the default one."""
        return self._sandbox.create(claim_of(name, storage_class, size))

    def bound_claim(self, name: str, replicas: Mapping[str, Json], storage_class: str | None = "replicated") -> Json:
        self.claim(name, storage_class)
        return self.provision(name, replicas)

    @precondition()
    def provision(self, claim_name: str, replicas: Mapping[str, Json]) -> Json:
        """Give a claim a volume with these replicas, and return the volume. Its handle is not its name."""
        claim = eventually(f"claim {claim_name}", lambda: self._claim(claim_name))
        storage_class = claim["spec"]["storageClassName"]
        driver = self._api.get("StorageClass", storage_class)["provisioner"]
        resource = f"resource-{secrets.token_hex(4)}"
        if driver == DRIVER:
            self.linstor.set_replicas(resource, replicas)
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "storageClassName": storage_class,
            "claimRef": _reference_to(claim),
            "csi": {"driver": driver, "volumeHandle": resource},
        }
        metadata = {"name": f"pv-{secrets.token_hex(4)}"}
        volume = self._sandbox.create(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}
        )
        self._wait_until_bound(claim_name)
        return volume

    @precondition()
    def rebind(self, volume: Json, claim: Json) -> None:
        self._api.patch(volume, {"spec": {"claimRef": _reference_to(claim)}})
        self._wait_until_bound(name_of(claim))

    def node_selected_for(self, claim_name: str) -> str:
        def selected() -> str:
            node = self._selected_node(claim_name)
            expect(node, "the scheduler has chosen no node")
            return node

        return eventually(f"a node for claim {claim_name}", selected, timeout=Timeout.SCHEDULING)

    def place_new(self, claim_name: str) -> str:
        """The node on which a pod's waiting claim is to get its volume."""
        self.expect_decoy_by_default(self.pod("database"))
        self.route(self.pod("database", claim_name))
        return self.node_selected_for(claim_name)

    def expect_no_volume_asked_for(self, pod: Json, claim_name: str, reason: str) -> None:
        """A pod for which the scheduler has chosen a node stays pending too, until its volume is made."""

        def tried() -> None:
            expect(self._selected_node(claim_name) or self._was_tried(pod), "no scheduler has taken it")

        eventually(f"pod {name_of(pod)} to be tried", tried, timeout=Timeout.SCHEDULING)
        node = self._selected_node(claim_name)
        expect(not node, f"the volume was asked for on {node}, {reason}")

    def is_told(self, pod: Json, kind: str, *words: str) -> bool:
        """Whether the pod soon has an event of this type, Normal or Warning, with all these words."""

        def told() -> None:
            fields = f"involvedObject.uid={pod['metadata']['uid']},type={kind}"
            messages = [it.get("message", "") for it in self._api.list("Event", self._sandbox.namespace, fields=fields)]
            expect(any(all(word in message for word in words) for message in messages), "it has none")

        with suppress(TimedOut):
            eventually(f"an event of pod {name_of(pod)}", told, timeout=Timeout.CONTROLLER)
            return True
        return False

    def pod(self, example: str, *claims: str) -> Json:
        """An example pod for the simulated nodes, with these claims."""
        pod = merge_values(self._examples.pod(example), {"spec": ON_SIMULATED_NODES})
        volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
        pod["spec"]["volumes"] = pod["spec"].get("volumes", []) + volumes
        return pod

    @precondition()
    def priority_class(self, value: int) -> str:
        metadata = {"name": f"podconform-{secrets.token_hex(4)}"}
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        name = name_of(self._sandbox.create(kind | {"metadata": metadata, "value": value}))
        trial = merge_values(self.pod("database"), {"spec": {"priorityClassName": name}})
        eventually(
            f"priority class {name} to take effect",
            lambda: self._api.create(trial, self._sandbox.namespace, dry_run=True),
            retry_on=(ApiError,),
        )
        return name

    def fill(self, node: str, priority_class: str) -> Json:
        """Put a pod on the node that requests all of its CPU."""
        pod = merge_values(self.pod("database"), {"spec": {"nodeName": node, "priorityClassName": priority_class}})
        cpu = self._api.get("Node", node)["status"]["capacity"]["cpu"]
        pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
        return self._sandbox.create(pod | {"metadata": {"name": f"fills-{node}"}})

    def is_evicted(self, pod: Json) -> bool:
        found = self._api.find("Pod", name_of(pod), self._sandbox.namespace)
        return not found or "deletionTimestamp" in found["metadata"]

    def wait_until_tried(self, pod: Json) -> None:
        def tried() -> None:
            expect(self._was_tried(pod), "no scheduler has taken it")

        eventually(f"pod {name_of(pod)} to be tried", tried, timeout=Timeout.SCHEDULING)

    def expect_refused(self, pod: Json, reason: str) -> None:
        """Fails unless the scheduler has tried the pod and left it pending."""
        self.wait_until_tried(pod)
        node = dig(self._sandbox.refresh(pod), "spec", "nodeName")
        expect(not node, f"the pod was bound to {node}, {reason}")

    def place(self, pod: Json) -> str:
        """The node that the target's scheduler binds the pod to, once the default one is seen to choose the decoy."""
        self.expect_decoy_by_default(pod)
        return self.node_of(name_of(self.route(pod)))

    @precondition()
    def expect_decoy_by_default(self, pod: Json) -> None:
        with allure.step("Control: the default scheduler chooses the decoy"):
            self._admission.control(pod)  # returns once control pods are sure to bypass the webhook
            control = self._sandbox.create(pod, manager=CONTROL_MANAGER)
            node = self.node_of(name_of(control), routed=False)
            expect(node == DECOY, f"the default scheduler chose {node}, not the decoy, so placement proves nothing")
            self._api.delete(control)

    def wait_until_routed(self, pod: Json) -> None:
        """Each of the webhook's pods learns of a new default class in its own time."""

        def routed() -> None:
            scheduler = self._admission.store(pod, dry_run=True)["spec"]["schedulerName"]
            expect(scheduler != DEFAULT_SCHEDULER, f"{self._admission.webhook} left pod with {scheduler}")

        eventually("the pod to be routed", routed, timeout=Timeout.CACHE, in_a_row=3)

    def route(self, pod: Json) -> Json:
        with self._admission.answering():
            return self._admission.store(pod)

    def schedule_one(self, claim: str, circumstance: str, *, timeout: float) -> None:
        """Fails unless a new pod with this claim is routed, and bound to any node in time."""
        pod = self.route(with_overlay(self.pod("database", claim), {}))
        try:
            self.node_of(name_of(pod), timeout=timeout)
        except TimedOut as error:
            raise AssertionError(f"{circumstance}, {error}") from None

    def node_of(self, pod_name: str, *, routed: bool = True, timeout: float = Timeout.SCHEDULING) -> str:
        def bound() -> Json:
            pod = self._api.find("Pod", pod_name, self._sandbox.namespace) or {}
            said = [condition.get("message", "") for condition in dig(pod, "status", "conditions", default=[])]
            expect(dig(pod, "spec", "nodeName"), " ".join(said) or "no scheduler has taken it")
            return pod

        spec = eventually(f"pod {pod_name} to get a node", bound, timeout=timeout)["spec"]
        was_routed = spec["schedulerName"] != DEFAULT_SCHEDULER
        expect(was_routed == routed, f"{self._admission.webhook} left pod {pod_name} with {spec['schedulerName']}")
        return str(spec["nodeName"])

    def node_of_preemptor(self, pod: Json) -> str:
        """kube-scheduler can miss that a victim is gone (kubernetes#141694). Another pod's deletion makes it retry."""
        for _ in range(3):
            with suppress(TimedOut):
                return self.node_of(name_of(pod), timeout=Timeout.ONE_TRY)
            passing = merge_values(with_overlay(self.pod("database"), {}), {"spec": {"nodeName": DECOY}})
            self._api.delete(self._sandbox.create(passing, manager=CONTROL_MANAGER))
        return self.node_of(name_of(pod))

    def _was_tried(self, pod: Json) -> bool:
        conditions = dig(self._sandbox.refresh(pod), "status", "conditions", default=[])
        return any(it["type"] == "PodScheduled" for it in conditions)

    def _selected_node(self, claim_name: str) -> str:
        annotations = dig(self._claim(claim_name), "metadata", "annotations", default={})
        return str(annotations.get("volume.kubernetes.io/selected-node", ""))

    def _claim(self, name: str) -> Json:
        claim = self._api.find("PersistentVolumeClaim", name, self._sandbox.namespace) or {}
        expect(claim, "it does not exist")
        return claim

    def _wait_until_bound(self, name: str) -> None:
        def bound() -> None:
            phase = dig(self._claim(name), "status", "phase")
            expect(phase == "Bound", f"it is {phase}")

        eventually(f"claim {name} to be bound", bound)


def only_on(pod: Json, *nodes: str) -> Json:
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]} for node in nodes]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    return merge_values(pod, {"spec": {"affinity": affinity}})


def claim_of(name: str, storage_class: str | None, size: str = "1Gi") -> Json:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
    return claim | {"spec": spec | {"storageClassName": storage_class}}


def _reference_to(claim: Json) -> Json:
    return {key: claim["metadata"][key] for key in ("namespace", "name", "uid", "resourceVersion")}
