"""The set-up and the fixtures of a target that claims LINSTOR scheduling."""

from collections.abc import Iterator

import pytest

from podconform import Admission, Environment, Extension, Sandbox, Timeout, consistently, eventually, scaled
from podconform.linstor.claims import Claims
from podconform.linstor.provisioner import Storage, simulated_nodes
from podconform.linstor.simulator import ENDPOINT, IMAGE, SIMULATED, Linstor

_CHANGED = ("created", "deleted", "to-linstor", "from-linstor")


class Setup(Extension):
    def __init__(self) -> None:
        self.images = {"podconform-linstor": IMAGE}

    def start(self, environment: Environment, home: Sandbox) -> dict[str, str]:
        self.simulator = Linstor(home, environment.examples)
        environment.simulates(SIMULATED)
        return {ENDPOINT: self.simulator.endpoint}

    def after_install(self) -> None:
        self.simulator.reset()

    def across_api_restart(self, admission: Admission) -> Iterator[None]:
        claims = Claims(admission)
        claims.create("deleted", on_linstor=True)
        claims.create("to-linstor", on_linstor=False)
        claims.create("from-linstor", on_linstor=True)
        claims.expect_known(*_CHANGED[1:])
        yield
        claims.create("created", on_linstor=True)
        claims.delete("deleted")
        claims.replace("to-linstor", on_linstor=True)
        claims.replace("from-linstor", on_linstor=False)
        yield
        eventually("the webhook to catch up", lambda: claims.expect_known(*_CHANGED), timeout=Timeout.ROLLOUT)
        # Until it has listed again it may ask the API server, so a stale cache shows only later.
        consistently(lambda: claims.expect_known(*_CHANGED), seconds=scaled(6))


@pytest.fixture(scope="module")
def nodes(started_environment: Environment) -> Iterator[None]:
    with simulated_nodes(started_environment):
        yield


@pytest.fixture
def storage(admission: Admission, nodes: None) -> Storage:
    return Storage(admission)
