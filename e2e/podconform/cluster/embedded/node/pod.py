"""The life of one pod on the node."""

import math
import threading
import time
from contextlib import suppress
from functools import partial

from podconform.cluster.base import NOT_RUN_BY_STAND_IN
from podconform.cluster.embedded.node import status
from podconform.cluster.embedded.node.container import Container
from podconform.cluster.embedded.node.isolated import IsolatedSandbox
from podconform.cluster.embedded.node.projection import Missing, require_no_kubelet
from podconform.cluster.embedded.node.sandbox import BaseSandbox, Host, PodSandbox, containers_of
from podconform.cluster.embedded.programs import NotRunnable, Programs, is_left_out, resolve
from podconform.common.objects import Json, is_terminating
from podconform.common.timeouts import Timeout
from podconform.common.waiting import scaled
from podconform.kube.api import ApiError

_TOKEN_CHECK_SECONDS = 60
_RETRY_SECONDS = 0.25


class Pod:
    """`run` takes a thread until the pod is gone. Other threads only call `update` and `wake`."""

    def __init__(self, host: Host, pod: Json, programs: Programs, address: str) -> None:
        self._host, self._pod = host, pod
        self._gone = False
        self._changed = threading.Event()
        self._sandbox: BaseSandbox | None = None
        self._containers: dict[str, Container] = {}
        self._refusal = ""
        self._reported: Json = {}
        self._stamped: Json = {}
        self._stopping_since = math.inf
        self._routed_until = 0.0
        self._programs, self._address = programs, address
        self._is_left_out = all(is_left_out(spec, programs) for spec in containers_of(pod))

    def update(self, pod: Json, gone: bool) -> None:
        self._pod, self._gone = pod, gone
        self.wake()

    def wake(self) -> None:
        self._changed.set()

    def run(self) -> None:
        try:
            if not self._is_left_out:
                self._admit()
        except (NotRunnable, OSError) as refusal:
            self._refusal = str(refusal)
            self._containers = {}
            self._close_sandbox()
        while True:
            self._changed.clear()
            try:
                if self._step():
                    return
                self._changed.wait(_TOKEN_CHECK_SECONDS)
            except ApiError as error:
                if error.status:  # not for an API server that is merely restarting
                    print(f"{self._pod['metadata']['name']}: {error}", flush=True)
                self._changed.wait(_RETRY_SECONDS)

    def _admit(self) -> None:
        specs = containers_of(self._pod)
        for spec in specs:
            resolve(spec, self._programs)
            require_no_kubelet(self._pod, spec)
        kind = IsolatedSandbox if self._host.bwrap else PodSandbox
        self._sandbox = sandbox = kind(self._host, self._pod, self._programs, self._address)
        for spec in specs:
            log = self._host.layout.container_log(self._pod["metadata"]["uid"], spec["name"])
            self._containers[spec["name"]] = Container(
                spec, self._pod, sandbox.ports, log, self.wake, self._warn, sandbox.probe_dial
            )

    def _step(self) -> bool:
        """Returns whether the pod is done with."""
        pod, gone = self._pod, self._gone
        leaving = gone or is_terminating(pod)
        ending = leaving or status.phase_of(pod, self._states()) in ("Succeeded", "Failed")
        if ending:
            self._stop_containers(pod)
        elif self._sandbox:
            self._sandbox.pod = pod
            self._start_containers(self._sandbox)
        over = ending and not any(container.active for container in self._containers.values())
        if over:
            self._close_sandbox()
        if not gone:
            self._report(pod, over)
            if over and leaving:
                self._remove(pod)
        return over and leaving

    def _start_containers(self, sandbox: BaseSandbox) -> None:
        inits = self._pod["spec"].get("initContainers", [])
        for container in self._containers.values():
            if container.active:
                with suppress(Missing, OSError):  # a running container keeps its files
                    sandbox.project(container.spec)
        for container in self._containers.values():
            init = container.spec in inits
            container.start(partial(sandbox.launch, container.spec), init=init)
            if init and not status.lets_next_start(container.spec, container.state):
                return

    def _stop_containers(self, pod: Json) -> None:
        if self._stopping_since == math.inf:
            self._stopping_since = time.monotonic()
            self._routed_until = self._host.network.begin_dropping(pod["metadata"]["namespace"], self._address)
        grace = pod["metadata"].get("deletionGracePeriodSeconds", pod["spec"]["terminationGracePeriodSeconds"])
        active = [container for container in self._containers.values() if container.active]
        needed_until = self._routed_until and self._routed_until + scaled(Timeout.CACHE)  # the API server's may lag
        # Sidecars outlive the other containers, and then stop last to first.
        for container in [c for c in active if not status.is_sidecar(c.spec)] or active[-1:]:
            container.stop(self._stopping_since + grace, needed_until)

    def _states(self) -> dict[str, status.State]:
        if self._is_left_out:
            return status.as_if_run(self._pod)
        if self._refusal:
            refused = status.State(status.waiting(NOT_RUN_BY_STAND_IN, self._refusal))
            return {spec["name"]: refused for spec in containers_of(self._pod)}
        return {name: container.state for name, container in self._containers.items()}

    def _report(self, pod: Json, over: bool) -> None:
        current = status.pod_status(pod, self._states(), None if self._refusal else self._address)
        if over and current["phase"] != "Succeeded":
            current["phase"] = "Failed"
        if current != self._reported:
            stamped = status.stamped(current, self._stamped, status.timestamp())
            change = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": stamped}
            self._host.api.patch(pod, change, subresource="status", style="strategic-merge")
            self._reported, self._stamped = current, stamped

    def _warn(self, reason: str, message: str) -> None:
        about = {"kind": "Pod"} | {key: self._pod["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {"apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "stand-in-"}, "type": "Warning"}
        with suppress(ApiError):  # its namespace is being deleted
            self._host.api.create(
                event | {"involvedObject": about, "reason": reason, "message": message}, about["namespace"]
            )

    def _remove(self, pod: Json) -> None:
        """By uid, since a StatefulSet gives the next pod the same name."""
        time.sleep(max(0, self._routed_until - time.monotonic()))  # a pod that is gone gets no traffic
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._host.api.request("DELETE", self._host.api.path_of(pod), options)

    def _close_sandbox(self) -> None:
        if self._sandbox:
            self._sandbox.close()
            self._sandbox = None
