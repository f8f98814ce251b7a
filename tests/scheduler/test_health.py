"""An extender that cannot see LINSTOR says so: in its log, its metrics and `--check`."""

import subprocess
import sys

import pytest

from podconform_fixtures.linstor_simulator.state import parse_state
from support.fake_api import FakeApi
from support.loopback import write_kubeconfig
from support.scheduler_servers import Extender, clean_environment, simulator, until

HEALTHY = {"nodes": {"a": "ONLINE", "b": "ONLINE", "c": "OFFLINE"}, "pools": {"b": {}, "c": {}}}


@pytest.mark.slow
def test_a_blind_extender_serves_but_does_not_look_healthy(tmp_path):
    with (
        FakeApi() as api,
        simulator(token="secret") as linstor,
        Extender(tmp_path, write_kubeconfig(tmp_path, api.url), LS_CONTROLLERS=linstor.address) as extender,
    ):
        extender.wait_until_ready()
        assert "ERROR Serving, but pods will be placed blind" in extender.log and "HTTP 401" in extender.log
        assert ("Ready" in extender.log, extender.metric("linstor_up")) == (False, 0)

        linstor.token = None
        until(lambda: extender.metric("linstor_up") == 1)


@pytest.mark.parametrize(
    ("state", "token", "code", "words"),
    [
        (HEALTHY, "secret", 0, "2 satellites are online, and 1 have storage"),
        (HEALTHY, "wrong", 1, "HTTP 401"),
        (HEALTHY | {"fault": "errors", "fault_path": "/v1/view/resources"}, "secret", 1, "/v1/view/resources"),
        ({"nodes": {"a": "OFFLINE"}}, "secret", 1, "no satellite is online"),
    ],
)
def test_check(tmp_path, state, token, code, words):
    (tmp_path / "token").write_text(token)
    flags = ["--check", "--timeout=30", "--allow-plaintext-credentials"]
    with simulator(token="secret") as linstor:
        linstor.replace(parse_state(state))
        environment = clean_environment(LS_CONTROLLERS=linstor.address, LS_BEARER_TOKEN_FILE=tmp_path / "token")
        command = [sys.executable, "-m", "linstor_scheduler.extender", *flags]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)

    (line,) = (done.stdout + done.stderr).splitlines()
    assert (done.returncode, words in line) == (code, True), line
