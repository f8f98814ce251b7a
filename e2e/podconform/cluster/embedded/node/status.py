"""A pod's status, from the states of its containers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from podconform.cluster.embedded.layout import NODE_ADDRESS
from podconform.common.objects import Json, dig
from podconform.pods.workloads import is_sidecar as is_sidecar


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def waiting(reason: str, message: str = "") -> Json:
    return {"waiting": {"reason": reason, "message": message}}


@dataclass(frozen=True)
class State:
    current: Json = field(default_factory=lambda: waiting("ContainerCreating"))
    last: Json = field(default_factory=dict)
    started: bool = False
    ready: bool = False
    restarts: int = 0

    @property
    def exit_code(self) -> int | None:
        """Set only once the container will not run again."""
        code: int | None = dig(self.current, "terminated", "exitCode")
        return code


def as_if_run(pod: Json) -> dict[str, State]:
    """Its servers are ready, and all else has ended well."""
    done, ready = State({"terminated": {"exitCode": 0}}), State({"running": {}}, started=True, ready=True)
    spec, lasts = pod["spec"], pod["spec"]["restartPolicy"] == "Always"
    states = {c["name"]: ready if lasts and is_sidecar(c) else done for c in spec.get("initContainers", [])}
    return states | {container["name"]: ready if lasts else done for container in spec["containers"]}


def lets_next_start(init_container: Json, state: State) -> bool:
    return state.started if is_sidecar(init_container) else state.exit_code == 0


def phase_of(pod: Json, states: Mapping[str, State]) -> str:
    apps = [states[container["name"]] for container in pod["spec"]["containers"]]
    inits = [states[c["name"]] for c in pod["spec"].get("initContainers", []) if not is_sidecar(c)]
    if any(state.exit_code for state in inits):
        return "Failed"
    if all(state.exit_code is not None for state in apps):
        return "Failed" if any(state.exit_code for state in apps) else "Succeeded"
    return "Pending" if any("waiting" in state.current and not state.last for state in apps) else "Running"


def pod_status(pod: Json, states: Mapping[str, State], address: str | None = None) -> Json:
    """Without times, so that two results differ only when something has changed. `stamped` adds them."""
    apps, inits = pod["spec"]["containers"], pod["spec"].get("initContainers", [])
    phase = phase_of(pod, states)
    initialized = phase in ("Running", "Succeeded") or all(lets_next_start(c, states[c["name"]]) for c in inits)
    ready = all(states[container["name"]].ready for container in [*apps, *filter(is_sidecar, inits)])
    conditions = {"Initialized": initialized, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        "conditions": [{"type": kind, "status": str(holds)} for kind, holds in conditions.items()],
        "containerStatuses": [_container_status(container, states[container["name"]]) for container in apps],
        "initContainerStatuses": [_container_status(container, states[container["name"]]) for container in inits],
        "hostIP": NODE_ADDRESS,
    } | ({"podIP": address, "podIPs": [{"ip": address}]} if address else {})


def stamped(status: Json, before: Json, now: str) -> Json:
    since = {(c["type"], c["status"]): c.get("lastTransitionTime") for c in before.get("conditions", [])}
    conditions = [c | {"lastTransitionTime": since.get((c["type"], c["status"])) or now} for c in status["conditions"]]
    return status | {"conditions": conditions, "startTime": before.get("startTime", now)}


def _container_status(container: Json, state: State) -> Json:
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "state": state.current,
        "lastState": state.last,
        "started": state.started,
        "ready": state.ready,
        "restartCount": state.restarts,
    }
