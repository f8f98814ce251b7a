"""However a run ends, no process or file of it stays, unless it was asked to."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from podconform.cluster.base import ClusterOptions
from podconform.cluster.embedded.provider import EmbeddedCluster
from podconform.common.errors import CannotTell
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.common.waiting import eventually, expect
from podconform.kube.api import Api
from podconform.tools.cache import tool

pytestmark = pytest.mark.cluster
(VERSION,) = select_versions(DEFAULT_VERSION, "embedded")
RUN = f"""
import sys
from podconform.cluster.base import ClusterOptions
from podconform.cluster.embedded.provider import EmbeddedCluster
from podconform.common.versions import Version
cluster = EmbeddedCluster(Version({VERSION.minor}), ClusterOptions(keep=len(sys.argv) > 1, progress=print))
try:
    cluster.start({{}})
    sys.stdin.read()
finally:
    cluster.stop()
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Longer than a unix socket's path may be, and with a space."""
    folder = tmp_path / ("long name" * 15)
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def running_in(folder):
    return [p.info["name"] for p in psutil.process_iter(["name", "cwd"]) if str(folder) in (p.info["cwd"] or "")]


def until_nothing_is_left(folder):
    def nothing():
        left = running_in(folder) + list(folder.iterdir())
        expect(not left, str(left))

    eventually("the clean-up", nothing)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_start_leaves_nothing(temporary, ending):
    tool("kube-apiserver"), tool("etcd")
    with subprocess.Popen([sys.executable, "-c", RUN], stdin=subprocess.PIPE, process_group=0) as run:
        eventually("the API server", lambda: expect("kube-apiserver" in running_in(temporary), "it does not run"))
        os.killpg(run.pid, ending)

    until_nothing_is_left(temporary)


def test_a_failed_start_says_why_and_leaves_nothing_even_with_keep(temporary, tmp_path, monkeypatch):
    broken = tmp_path / "broken"
    broken.write_text('#!/bin/sh\n[ "$1" = --version ] && exit\necho "Error: unknown flag" >&2; exit 7\n')
    broken.chmod(0o755)
    monkeypatch.setenv("PODCONFORM_KUBE_APISERVER", str(broken))
    cluster = EmbeddedCluster(VERSION, ClusterOptions(keep=True))

    with pytest.raises(CannotTell, match="kube-apiserver ended with code 7: Error: unknown flag"):
        cluster.start({})
    cluster.stop()

    assert running_in(temporary) + list(temporary.iterdir()) == []


def test_a_kept_cluster_outlives_the_run_and_ends_by_the_printed_command(temporary):
    said = subprocess.run([sys.executable, "-c", RUN, "keep"], input="", capture_output=True, text=True, check=True)
    reach, stop = (line.partition(" it: ")[2] for line in said.stdout.splitlines()[-2:])
    try:
        kubeconfig = subprocess.check_output(["sh", "-c", f'{reach}; printf %s "$KUBECONFIG"'], text=True)
        assert len(Api(Path(kubeconfig)).list("Node")) == 1
    finally:
        subprocess.run(["sh", "-c", stop], check=True)

    until_nothing_is_left(temporary)
