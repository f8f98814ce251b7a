import os
import signal
import subprocess
import sys

import psutil
import pytest

from podconform.common.waiting import eventually, expect
from podconform.tools.reaper import Reaper

OWNER = """
import subprocess, sys
from pathlib import Path
from podconform.tools.reaper import Reaper
folder = Path(sys.argv[1])
reaper = Reaper(folder=folder / "work", command=["sh", "-c", 'echo noise; touch "$0"', folder / "cleaned"])
print(subprocess.Popen(["sleep", "60"], process_group=reaper.group).pid, flush=True)
sys.stdin.read()
"""


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, signal.SIGHUP])
def test_cleans_up_after_an_owner_that_is_killed_with_its_whole_group(tmp_path, ending):
    (tmp_path / "work" / "deep").mkdir(parents=True)
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path], stdin=pipe, stdout=pipe, process_group=0) as owner:
        guarded = psutil.Process(int(owner.stdout.readline()))
        assert not has_ended(guarded)
        os.killpg(owner.pid, ending)

    eventually("the clean-up", lambda: expect([p.name for p in tmp_path.iterdir()] == ["cleaned"], "not done"))
    eventually("the kill", lambda: expect(has_ended(guarded), "it runs"), retry_on=(psutil.NoSuchProcess,))


def test_reap_returns_when_all_is_gone_and_may_be_repeated(tmp_path):
    reaper = Reaper(folder=tmp_path)
    guarded = subprocess.Popen(["sleep", "60"], process_group=reaper.group)

    assert reaper.reap() is None
    assert not tmp_path.exists()
    assert guarded.wait(10) == -signal.SIGKILL
    assert reaper.reap() is None


def test_a_failed_command_is_reported_and_the_folder_still_goes(tmp_path):
    assert Reaper(folder=tmp_path, command=["sh", "-c", "echo no engine >&2; exit 1"]).reap() == "no engine"
    assert not tmp_path.exists()


def test_disarmed_it_leaves_everything(tmp_path):
    reaper = Reaper(folder=tmp_path)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=reaper.group) as kept:
        reaper.disarm()
        reaper.reap()

    assert kept.returncode == 0
    assert tmp_path.exists()
