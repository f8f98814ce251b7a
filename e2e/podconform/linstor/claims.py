"""Claims that come and go, and whether the webhook has kept up with them."""

import secrets
from concurrent.futures import ThreadPoolExecutor

from podconform import (
    Admission,
    Json,
    Timeout,
    eventually,
    expect,
    merge_values,
    name_of,
    precondition,
    unschedulable,
    with_overlay,
)
from podconform.linstor.provisioner import DEFAULT_SCHEDULER, claim_of
from podconform.linstor.simulator import DRIVER

_CONCURRENCY = 8


class Claims:
    """Their classes wait for a pod on a node, and pods are only dry runs, so nothing is ever provisioned."""

    def __init__(self, admission: Admission) -> None:
        self._admission, self._sandbox, self._api = admission, admission.sandbox, admission.sandbox.api
        self._pod = unschedulable(admission.environment.examples.pod("plain"))
        self._classes = {True: self._new_class(DRIVER), False: self._new_class("other.csi.example")}
        self._on_linstor: dict[str, bool] = {}  # of every claim that was ever made

    def create(self, name: str, *, on_linstor: bool) -> None:
        self._sandbox.create(claim_of(name, self._classes[on_linstor]))
        self._on_linstor[name] = on_linstor

    @precondition()
    def delete(self, name: str) -> None:
        def gone() -> None:
            expect(not self._api.find("PersistentVolumeClaim", name, self._sandbox.namespace), "it is still there")

        self._api.delete(merge_values(claim_of(name, None), {"metadata": {"namespace": self._sandbox.namespace}}))
        eventually(f"claim {name} to go", gone, timeout=Timeout.KUBELET_SYNC)
        self._on_linstor[name] = False

    def replace(self, name: str, *, on_linstor: bool) -> None:
        self.delete(name)
        self.create(name, on_linstor=on_linstor)

    def is_routed(self, name: str) -> bool:
        """Whether a pod with this claim gets another scheduler."""
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
        pod = with_overlay(self._pod, {"spec": {"volumes": [volume]}})
        admitted = self._admission.store(pod, dry_run=True)
        return bool(admitted["spec"]["schedulerName"] != DEFAULT_SCHEDULER)

    def lost_races(self, races: int) -> int:
        """Create LINSTOR claims, each with its pod at once, and count the pods that were not routed."""

        def race(number: int) -> bool:
            self.create(f"race-{number}", on_linstor=True)
            return self.is_routed(f"race-{number}")

        with ThreadPoolExecutor(_CONCURRENCY) as pool:
            return list(pool.map(race, range(races))).count(False)

    def expect_known(self, *names: str) -> None:
        """Fails unless pods are routed by what these claims are now."""
        for name in names:
            wanted = self._on_linstor[name]
            story = "did not route a pod whose claim is" if wanted else "routed a pod whose claim is not"
            expect(self.is_routed(name) == wanted, f"{self._admission.webhook} {story} on LINSTOR: {name}")

    def _new_class(self, provisioner: str) -> str:
        storage_class: Json = {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": f"podconform-{secrets.token_hex(4)}"},
            "provisioner": provisioner,
            "volumeBindingMode": "WaitForFirstConsumer",
        }
        return name_of(self._sandbox.create(storage_class))
