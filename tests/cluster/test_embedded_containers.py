"""What a container sees and how it stops. The pods are real, and the API server is a mock."""

import json
import os
import subprocess
import sys
import sysconfig
import threading
import venv
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from podconform.cluster.embedded.layout import Layout
from podconform.cluster.embedded.node.pod import Pod
from podconform.cluster.embedded.node.sandbox import Host
from podconform.common.objects import dig
from podconform.common.waiting import eventually, expect
from podconform.tools.cache import tool

pytestmark = [pytest.mark.linux("it tests the node stand-in"), pytest.mark.slow]
in_both_sandboxes = pytest.mark.parametrize("start", ["namespaces", "rewriting"], indirect=True)
WAITS = "import signal, sys, time; print('up'); time.sleep(600)"
TELLS = "trap 'cat /tmp/note; echo TERM; exit' TERM; echo up; sleep 600 & wait"


class Started:
    def __init__(self, host, pod, programs):
        self._host, self._pod = host, pod
        self._life = Pod(host, pod, {"image": programs}, "198.18.0.1")
        self._thread = threading.Thread(target=self._life.run, daemon=True)
        self._thread.start()

    def output(self, after=""):
        log = self._host.layout.container_log("uid", "main")
        eventually("its output", lambda: expect(log.exists() and after in log.read_text(), f"no {after!r}"))
        return log.read_text()

    def stop(self):
        """Returns the program's exit code."""
        self._life.update(self._pod | {"metadata": self._pod["metadata"] | {"deletionTimestamp": "now"}}, gone=False)
        self._thread.join(30)
        assert not self._thread.is_alive()
        status = self._host.api.patch.call_args.args[1]["status"]["containerStatuses"][0]
        return dig(status, "state", "terminated", "exitCode")

    @property
    def events(self):
        return [f"{call.args[0]['reason']}: {call.args[0]['message']}" for call in self._host.api.create.call_args_list]


@pytest.fixture
def start(request, tmp_path_factory):
    layout, started = Layout(tmp_path_factory.mktemp("cluster")), []
    layout.log("any").parent.mkdir()
    network = Mock(hosts=lambda _: [], begin_dropping=lambda *_: 0)
    bwrap = None if getattr(request, "param", "") == "rewriting" else str(tool("bwrap"))

    def start(*command, hook=None, programs=None, **spec):
        container = {"name": "main", "image": "image", "ports": [{"name": "web", "containerPort": 8080}]}
        container |= {"lifecycle": {"preStop": hook}} if hook else {}
        spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 600} | spec
        pod = {"metadata": {"name": "pod", "namespace": "default", "uid": "uid"}, "spec": spec}
        host = Host(Mock(), "https://127.0.0.1:1", layout, network, {}, bwrap)
        started.append(Started(host, pod, {"entrypoint": list(map(str, command))} | (programs or {})))
        return started[-1]

    yield start
    for pod in started:
        pod.stop()


def runs(*command):
    return {"exec": {"command": list(command)}}


def test_a_hook_runs_in_its_container_with_no_more_rights_and_before_sigterm(start):
    script = "sleep 0.1s && { hostname; grep CapEff /proc/self/status /proc/1/status -h | uniq | wc -l; } > /tmp/note"
    pod = start("/bin/sh", "-c", TELLS, hook=runs("/busybox/sh", "-ec", script))
    pod.output("up")

    pod.stop()

    assert (pod.output(), pod.events) == ("up\npod\n1\nTERM\n", [])


@in_both_sandboxes
@pytest.mark.parametrize("command", [("sleep", "500s"), ("bash", "-ec", "sleep 500"), ("sh", "-c", "sleep 500 && x")])
def test_a_sleep_in_any_spelling_holds_sigterm_back_for_the_grace_period(start, command, monkeypatch):
    pod = start("/bin/sh", "-c", TELLS, hook=runs(*command), terminationGracePeriodSeconds=0.3)
    pod.output("up")
    monkeypatch.setattr(subprocess, "Popen", Mock(wraps=subprocess.Popen))

    pod.stop()

    assert "sleep 500" in " ".join(subprocess.Popen.call_args.args[0])
    assert "TERM" in pod.output()
    assert pod.events == []


@in_both_sandboxes
def test_a_hook_may_be_one_of_the_image_s_programs(start):
    pod = start("/bin/sh", "-c", TELLS, hook=runs("/app/drain", "now"), programs={"drain": ["/bin/echo", "drains"]})
    pod.output("up")

    pod.stop()

    assert pod.output().startswith("up\ndrains now\n")


def test_an_http_hook_is_called(start):
    server = "import socket; s = socket.create_server(('', 8080)); print('up'); print(s.accept()[0].recv(10)); " + WAITS
    pod = start(sys.executable, "-c", server, hook={"httpGet": {"port": "web", "path": "/drain"}})
    pod.output("up")

    pod.stop()

    assert "GET /drain" in pod.output()


@in_both_sandboxes
@pytest.mark.parametrize("hook", [runs("/app/drain"), runs("sh", "-c", "/app/drain && sleep 5")], ids=str)
def test_a_hook_that_cannot_be_run_here_is_an_event(start, hook):
    pod = start("/bin/sh", "-c", TELLS, hook=hook)
    pod.output("up")

    pod.stop()

    (event,) = pod.events
    assert event.startswith("NotRunByStandIn: the preStop hook of main")
    assert "`programs`" in event


@pytest.mark.parametrize("start", ["rewriting"], indirect=True)
def test_without_namespaces_a_chart_s_hook_never_touches_the_host(start, tmp_path):
    pod = start("/bin/sh", "-c", TELLS, hook=runs("sh", "-c", f"sleep 0; touch {tmp_path}/touched"))
    pod.output("up")

    pod.stop()

    assert not (tmp_path / "touched").exists()
    assert pod.events


@in_both_sandboxes
@pytest.mark.parametrize(("spec", "code"), [({}, 137), ({"shareProcessNamespace": True}, 143)], ids=["alone", "shared"])
def test_pid_1_with_no_handler_ignores_sigterm_and_is_not_waited_for(start, spec, code):
    pod = start(sys.executable, "-c", WAITS, **spec)
    pod.output("up")

    assert pod.stop() == code


@in_both_sandboxes
@pytest.mark.parametrize(
    "waits",
    [
        "signal(15, lambda *_: signal(15, SIG_DFL)); print('up'); pause()",
        "pthread_sigmask(SIG_BLOCK, [15]); print('up'); sigwait([15])",
    ],
    ids=["handler", "sigwait"],
)
def test_a_program_that_takes_sigterm_gets_its_time(start, waits):
    pod = start(sys.executable, "-c", f"from signal import *; import time; {waits}; time.sleep(0.2); exit(7)")
    pod.output("up")

    assert pod.stop() == 7


@pytest.mark.parametrize("start", ["rewriting"], indirect=True)
def test_a_program_on_its_way_into_sigwait_still_gets_sigterm(start, monkeypatch):
    looks = iter([False])
    monkeypatch.setattr("podconform.cluster.embedded.node.signals._shows_it_takes_sigterm", lambda _: next(looks, True))
    waits = "pthread_sigmask(SIG_BLOCK, [15]); print('up'); sigwait([15])"
    pod = start(sys.executable, "-c", f"from signal import *; {waits}; exit(7)")
    pod.output("up")

    assert pod.stop() == 7


@pytest.fixture
def home(start, tmp_path, monkeypatch):
    """Asked for after `start`, which finds bubblewrap in the real home."""
    for decoy in ".kube/config", ".ssh/id_rsa", ".local/share/keyring", "notes.txt", "other/secret", "project/beside":
        (tmp_path / decoy).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / decoy).write_text("decoy")
    (tmp_path / ".local/bin").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/.local/bin:{os.environ['PATH']}")
    return tmp_path


@pytest.mark.parametrize(("script", "also"), [("list.sh", []), ("project/list.sh", ["project/beside"])])
def test_of_the_home_folder_a_program_sees_only_its_own(start, home, script, also):
    (home / script).write_text(f"cd {home}; find . -type f; echo end")

    seen = start("/bin/sh", home / script).output("end").split()

    assert sorted(seen) == sorted(["end", *(f"./{path}" for path in [script, *also])])


def test_a_program_sees_no_other_folder_and_shares_nothing_with_the_host(start):
    kinds = ["ipc", "cgroup", "pid", "net", "uts"]
    ours = [Path(f"/proc/self/ns/{kind}").readlink().name for kind in kinds]
    script = f"""import json, os
print(json.dumps(dict(
    namespaces=[os.readlink(f"/proc/self/ns/{{kind}}") for kind in {kinds}],
    sees=[path for path in ("/etc/shadow", "/var/log") if os.path.exists(path)],
    writes=os.access({sysconfig.get_path("purelib")!r}, os.W_OK),
    session=os.getsid(0),
)))"""

    found = SimpleNamespace(**json.loads(start(sys.executable, "-c", script).output("}")))

    assert not set(found.namespaces) & set(ours)
    assert (found.sees, found.writes, found.session) == ([], False, 1)


def test_a_script_gets_its_interpreter_with_its_packages_and_editable_installs(start, home):
    venv.create(home / "env", symlinks=True)
    (packages,) = home.glob("env/lib/python*/site-packages")
    (packages / "own.pth").write_text(f"{home}/project\n")
    (home / "project/own.py").write_text("print('imported')")
    (home / "env/bin/serve").write_text(f"#!{home}/env/bin/python\nimport own")
    (home / "env/bin/serve").chmod(0o755)
    (home / ".local/bin/serve").symlink_to(home / "env/bin/serve")

    assert start("/usr/bin/env", "serve").output("\n") == "imported\n"
