"""Set-up's diagnoses. faults/groups/set-up.yaml has every mistake on a real control plane."""

import shutil
import threading
from types import SimpleNamespace

import pytest

from podconform.common import waiting
from podconform.common import waiting as wait_notices
from podconform.deploy.sources import render
from podconform.deploy.stalls import Cause, stalls_of
from podconform.engine.set_up import unknown_values
from podconform.target.file import load_target
from podconform.tools.commands import run
from podconform.tools.helm import Helm
from podconform_fixtures.faults.cases import TARGETS
from support.command import podconform

INJECTOR = TARGETS / "sidecar-injector"
CRASHED = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 1}}}


@pytest.mark.parametrize(
    ("kind", "status", "event", "cause"),
    [
        ("Deployment", CRASHED | {"restartCount": 3}, "", Cause.CRASHES),
        ("Deployment", CRASHED | {"restartCount": 1}, "", None),
        ("Deployment", {"state": {"terminated": {"exitCode": 0}}, "ready": True, "restartCount": 5}, "", None),
        ("Deployment", {"state": {"waiting": {"reason": "ImagePullBackOff"}}}, "", Cause.NO_IMAGE),
        ("Deployment", {"state": {"waiting": {"reason": "ErrImagePull"}}}, "", None),
        ("Deployment", {"state": {"waiting": {"reason": "PodInitializing"}}}, "FailedMount", Cause.LACKS_OBJECT),
        ("Deployment", {"state": {"running": {}}}, "FailedMount", Cause.NOT_READY),
        ("Job", {"state": {"terminated": {"exitCode": 1}}}, "", Cause.HOOK_FAILS),
        ("Job", {"state": {"terminated": {"exitCode": 0}}}, "", None),
    ],
)
def test_an_init_containers_status_as_a_kubelet_gives_it(kind, status, event, cause):
    status = {"name": "init", "image": "a:1", "ready": False, "restartCount": 0} | status
    pod = {
        "spec": {"initContainers": [{"name": "init"}], "containers": []},
        "status": {"initContainerStatuses": [status]},
    }

    stalls = list(stalls_of({"kind": kind, "metadata": {"name": "a"}}, [pod], [{"reason": event, "message": "gone"}]))

    assert [stall.cause for stall in stalls] == ([cause] if cause else [])
    assert all("its init container init" in stall.story for stall in stalls)


@pytest.mark.slow
def test_a_check_ends_a_command_and_a_wait(monkeypatch):
    def give_up():
        raise LookupError

    monkeypatch.setattr(waiting, "CHECK_SECONDS", 0)
    with waiting.checking_meanwhile(give_up), pytest.raises(LookupError):
        run(["sleep", "50"])
    with waiting.checking_meanwhile(give_up), pytest.raises(LookupError):
        waiting.eventually("ever", lambda: waiting.expect(False, "no"))


@pytest.mark.slow
def test_a_long_wait_says_what_it_is_for(monkeypatch):
    monkeypatch.setattr(wait_notices, "LONG_SECONDS", 0.1)
    said, heard = [], threading.Event()

    def say(line):
        said.append(line)
        if "the pod" in line:
            heard.set()

    with wait_notices.announcing_waits(say), wait_notices.waiting_for("a check"):
        waiting.eventually("the pod", lambda: waiting.expect(heard.is_set(), "it is\nPending"))

    assert any(line.startswith("waiting for the pod (") and line.endswith(r"): it is\nPending") for line in said)


@pytest.mark.slow
def test_only_a_key_that_the_chart_neither_lists_nor_uses_is_unknown(tmp_path):
    shutil.copytree(INJECTOR, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chart/templates/more.yaml").write_text("{kind: ConfigMap, data: {a: '{{ .Values.optional }}'}}")
    keys = "values: {replica: 1, optional: x, timeoutSeconds: 10}\nvariants: {own-secret: {tls: '${tls.secretName}'}}"
    (tmp_path / "mine.yaml").write_text(f"name: mine\nextends: target.yaml\n{keys}")
    tools = {"helm": Helm(tmp_path / "none"), "installer": SimpleNamespace(render=render)}

    first, second = unknown_values(SimpleNamespace(target=load_target(tmp_path / "mine.yaml"), known={}, **tools))

    assert first.startswith("`values` sets replica, ") and first.endswith("did you mean replicas?")
    assert second.startswith("`variants.own-secret` sets tls, ")


@pytest.mark.cluster
def test_the_first_run_of_a_draft_suggests_owns(tmp_path):
    shutil.copytree(INJECTOR, tmp_path, dirs_exist_ok=True)
    draft = podconform("init", "chart", cwd=tmp_path).stdout
    (tmp_path / "draft.yaml").write_text(
        draft.replace("# programs:", "programs: {entrypoint: [python, ./injector.py]}")
    )

    done = podconform("run", "--provider=embedded", "--target=draft.yaml", "--set=replica=1", cwd=tmp_path)

    assert done.returncode == 2
    assert "\n  owns:\n    - /spec/initContainers/-\n  Warning: `values` sets replica," in done.stderr, done.stderr


@pytest.mark.cluster
def test_a_crash_at_start_shows_the_log_in_the_terminal_and_on_the_page(tmp_path):
    flags = f"--target={TARGETS}/fixture-webhook.yaml", "--set=replicas=1,extraArgs={--behaviour=no-such}"

    done = podconform("run", "--provider=embedded", *flags, cwd=tmp_path)

    assert done.returncode == 2
    assert "keeps exiting, with code 2" in done.stderr, done.stderr
    assert "argument --behaviour: invalid choice" in done.stderr
    page = (tmp_path / "reports/report.html").read_text()
    assert "argument --behaviour: invalid choice" in page.partition("<details><summary>set-up")[2]
