"""The LINSTOR simulator, running in the cluster and driven through the API server."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from podconform import (
    ApiError,
    Build,
    Environment,
    Examples,
    Image,
    Json,
    Sandbox,
    Timeout,
    eventually,
    name_of,
    precondition,
)

ENDPOINT = "linstor.endpoint"  # the placeholder
DRIVER = "linstor.csi.linbit.com"
SIMULATED = "LINSTOR: a simulator of its REST API. Volumes exist only as API objects, and hold no data."
_SOURCE = Examples.FOLDER / "linstor_simulator"
IMAGE = Image(
    "podconform.local/linstor-simulator",
    build=Build(_SOURCE, _SOURCE / "Dockerfile"),
    programs={"entrypoint": ("python", "-m", "podconform_fixtures.linstor_simulator")},
)

UP_TO_DATE: Json = {"layer": "DRBD", "disk_state": "UpToDate"}
SYNCING: Json = {"layer": "DRBD", "disk_state": "SyncTarget(42.00%)"}
DISKLESS: Json = {"layer": "DRBD", "disk_state": "Diskless", "flags": ["DISKLESS", "DRBD_DISKLESS"]}
WITHOUT_DRBD: Json = {"layer": "STORAGE"}


class Linstor:
    def __init__(self, sandbox: Sandbox, examples: Examples) -> None:
        self._api = sandbox.api
        _, service = map(sandbox.create, examples.load("storage/linstor-simulator"))
        port = service["spec"]["ports"][0]["port"]
        self.endpoint = f"http://{name_of(service)}.{sandbox.namespace}.svc:{port}"
        self._proxy = f"{self._api.path_of(service)}:{port}/proxy/simulator"
        self._real_nodes = [name_of(node) for node in self._api.list("Node")]
        self._state: Json = {}

    def reset(self) -> None:
        """Every real node online, with one large pool. No resource, no fault."""
        self._state = {"nodes": dict.fromkeys(self._real_nodes, "ONLINE"), "resources": {}, "pools": {}}
        self._send()

    def set_nodes(self, statuses: Mapping[str, str]) -> None:
        self._state["nodes"].update(statuses)
        self._send()

    def flag_node(self, name: str, flag: str) -> None:
        """The node is online, and has only this flag."""
        self._state["nodes"][name] = {"flags": [flag]}
        self._send()

    def set_replicas(self, resource: str, by_node: Mapping[str, Json]) -> None:
        self._state["resources"][resource] = dict(by_node)
        self._send()

    def set_pools(self, by_node: Mapping[str, Mapping[str, int]]) -> None:
        """These nodes' thick pools, each with its free GiB. A node with none is diskless."""
        for node, pools in by_node.items():
            self._state["pools"][node] = {name: {"free_gib": gib} for name, gib in pools.items()}
        self._send()

    @contextmanager
    def failing(self, fault: str, path: str | None = None) -> Iterator[None]:
        """`errors`, `slow`, `down` or `endless`, for every call or for those to one path."""
        self._state |= {"fault": fault, "fault_path": path}
        self._send()
        try:
            yield
        finally:
            self._state["fault"] = None
            self._send()

    def calls(self) -> int:
        return int(self._api.request("GET", f"{self._proxy}/calls").json()["calls"])

    def endless_replies(self) -> tuple[int, int]:
        """How many were begun, and how many of them were still being read after 256 MiB."""
        counts = self._api.request("GET", f"{self._proxy}/endless-replies").json()
        return counts["begun"], counts["read_to_the_end"]

    @precondition()
    def _send(self) -> None:
        def put() -> None:
            self._api.request("PUT", f"{self._proxy}/state", self._state)

        eventually("the LINSTOR simulator", put, timeout=Timeout.WORK, retry_on=(ApiError,))


def simulator_of(environment: Environment) -> Linstor:
    """Raises AttributeError for a target that does not claim LINSTOR scheduling."""
    simulator: Linstor = getattr(environment.extensions.get("linstor"), "simulator")  # noqa: B009
    return simulator
