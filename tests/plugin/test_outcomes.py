"""The plugin under a real pytest, on stand-in checks that borrow the names of real ones and need no cluster."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from podconform.common.catalogue import catalogue

pytestmark = pytest.mark.slow
PRELUDE = """
import os, pytest, trustme, allure
from podconform.cluster.base import Capability
from podconform.common.errors import CannotTell, Unsupported
from podconform.common.versions import Feature
from podconform.plugin.needs import requires
"""
FIRST, SECOND = "image-volumes/kept-on-mutated-pod", "image-volumes/kept-on-untouched-pod"


@pytest.fixture
def run_checks(tmp_path):
    def run(source, *arguments):
        (tmp_path / "test_image_volumes.py").write_text(PRELUDE + source)
        plugins = ["--disable-plugin-autoload", "-pxdist.plugin", "-pallure_pytest.plugin", "-ppodconform.plugin"]
        command = [sys.executable, "-m", "pytest", *plugins, "--provider=embedded", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        out = tmp_path / "reports"
        report = json.loads((out / "conformance.json").read_text())
        checks = {(run["kubernetes"], check["id"]): check for run in report["runs"] for check in run["checks"]}
        return SimpleNamespace(code=done.returncode, output=done.stdout, report=report, checks=checks, out=out)

    return run


def test_each_outcome_and_every_check_is_reported(run_checks):
    result = run_checks(
        """
@requires(Feature.IMAGE_VOLUMES)
def test_kept_on_mutated_pod(findings):
    findings.warn("some advice")

def test_kept_on_untouched_pod():
    assert 1 == 2, "first line\\n  - second line"

def test_pull_policy_kept():
    raise Unsupported("too old")

@requires(Capability.KUBELET)
def test_content_is_mounted():
    pass
""",
        "--k8s=1.29,1.34",
    )

    new = {check_id: check for (version, check_id), check in result.checks.items() if version == "v1.34"}
    assert (result.code, result.report["verdict"]) == (1, "not-conformant")
    assert list(new) == [check.id for check in catalogue()]
    assert (new[FIRST]["outcome"], new[FIRST]["warnings"]) == ("passed", ["some advice"])
    assert result.checks["v1.29", FIRST]["outcome"] == "unsupported"
    assert (new[SECOND]["outcome"], new[SECOND]["message"]) == ("failed", "first line\n  - second line")
    assert new[SECOND]["again"] == f"podconform run --k8s 1.34 --provider embedded --out podconform-again -k {SECOND}"
    assert new["image-volumes/pull-policy-kept"]["outcome"] == "unsupported"
    assert new["image-volumes/content-is-mounted"]["cause"] == "needs-kubelet"
    assert new["cert-rotation/new-ca"]["cause"] == "deselected"


def test_a_selection_that_passes_exits_0_and_is_incomplete(run_checks):
    result = run_checks("def test_kept_on_mutated_pod(): pass")

    assert (result.code, result.report["verdict"]) == (0, "incomplete")


@pytest.mark.parametrize(
    "source",
    [
        "def test_kept_on_untouched_pod(): pytest.skip('a plain skip')",
        "def test_kept_on_untouched_pod(): raise KeyboardInterrupt",
        "@pytest.fixture\ndef dirty():\n    yield\n    raise OSError\ndef test_kept_on_untouched_pod(dirty): pass",
        "def broken(:",
    ],
    ids=["skip", "interrupt", "clean-up", "collection"],
)
def test_an_accident_beside_a_pass_is_never_exit_0(run_checks, source):
    result = run_checks(f"def test_kept_on_mutated_pod(): pass\n{source}")

    assert (result.code, result.report["verdict"]) == (2, "incomplete")


def test_lanes_make_one_run_that_lists_what_each_simulated(run_checks, tmp_path):
    lane = """
from types import SimpleNamespace
from podconform.plugin.fixtures import ENVIRONMENTS

def test_NAME(version, pytestconfig):
    cluster = SimpleNamespace(tools={}, simulated=["the node", os.environ["PYTEST_XDIST_WORKER"]])
    environment = SimpleNamespace(kubernetes="v1.34.3", cluster=cluster, warnings=["said by both"])
    environment.run_id, environment.ledger = "run", SimpleNamespace(mutators={})
    environment.mutations = None
    pytestconfig.stash[ENVIRONMENTS] = {version: environment}
"""
    (tmp_path / "test_upgrade.py").write_text(PRELUDE + lane.replace("NAME", "uninstall"))

    result = run_checks(lane.replace("NAME", "kept_on_mutated_pod"), "--lanes", "-n2", "--dist=loadgroup")

    [run] = result.report["runs"]
    assert sorted(run["simulated"]) == ["gw0", "gw1", "the node"]
    assert run["warnings"] == ["said by both"]
    assert [result.checks["v1.34.3", check]["outcome"] for check in (FIRST, "upgrade/uninstall")] == ["passed"] * 2


def test_exitfirst_stops_every_worker_and_its_cluster(run_checks, tmp_path):
    result = run_checks(
        """
from pathlib import Path
from podconform.common.waiting import eventually, expect

@pytest.fixture(scope="session")
def cluster(version):
    yield
    Path(f"stopped-{version}").touch()

def test_kept_on_mutated_pod(version, cluster):
    assert version.minor == 34
    eventually("the other worker to stop", lambda: expect(Path("stopped-1.33").exists(), "it runs"))

def test_kept_on_untouched_pod(cluster): pass
""",
        *["--k8s=1.33,1.34", "-n2", "--dist=loadgroup", "-x"],
    )

    assert (result.code, result.checks["v1.33", FIRST]["outcome"]) == (1, "failed")
    assert result.checks["v1.34", FIRST]["outcome"] == "passed"
    assert [result.checks[version, SECOND]["cause"] for version in ("v1.33", "v1.34")] == ["interrupted"] * 2
    assert (tmp_path / "stopped-1.34").exists()


def test_one_versions_failed_set_up_neither_stops_the_other_nor_passes(run_checks):
    result = run_checks(
        """
@pytest.fixture(scope="session")
def cluster(version, pytestconfig):
    worker = os.environ["PYTEST_XDIST_WORKER"]
    pytestconfig.hook.pytest_podconform_progress(version=str(version), message=f"kept by {worker}")
    if version.minor == 33:
        raise CannotTell("etcd did not start", "its log")

def test_kept_on_mutated_pod(cluster): pass
def test_kept_on_untouched_pod(cluster): pass
""",
        *["--k8s=1.33,1.34", "-n2", "--dist=loadgroup"],
    )

    assert (result.code, result.report["verdict"]) == (2, "incomplete")
    assert [run["error"] for run in result.report["runs"]] == ["etcd did not start", ""]
    assert result.checks["v1.33", SECOND]["cause"] == "setup-failed"
    assert result.checks["v1.34", SECOND]["outcome"] == "passed"
    assert result.output.count("kept by gw0") == result.output.count("kept by gw1") == 1


def test_a_worker_that_dies_is_no_pass(run_checks):
    result = run_checks(
        "def test_kept_on_mutated_pod(): pass\n"
        "def test_kept_on_untouched_pod(version): version.minor == 33 and os._exit(0)",
        *["--k8s=1.33,1.34", "-n2", "--dist=loadgroup", "--max-worker-restart=0"],
    )

    assert result.code == 2
    assert result.checks["v1.33", SECOND]["outcome"] == "not-run"


def test_allure_has_labels_steps_and_attachments_and_no_file_has_a_key(run_checks, tmp_path):
    result = run_checks(
        """
def test_kept_on_mutated_pod(findings):
    key = trustme.CA().private_key_pem.bytes().decode()
    open("key.pem", "w").write(key)
    print(key)
    findings.attach("log", "loaded " + key)
    with allure.step("Leak"):
        raise RuntimeError("the webhook said " + key)
"""
    )

    [allure] = [json.loads(path.read_text()) for path in result.out.glob("allure-results/*-result.json")]
    labels = {(label["name"], label["value"]) for label in allure["labels"]}
    assert allure["name"] == FIRST
    assert {("parentSuite", "Kubernetes 1.34"), ("suite", "image-volumes")} <= labels
    assert [step["name"] for step in allure["steps"]] == ["Leak"]
    assert "log" in [attachment["name"] for attachment in allure["attachments"]]
    key_line = (tmp_path / "key.pem").read_text().splitlines()[1]
    assert [path.name for path in result.out.rglob("*.*") if key_line in path.read_text()] == []
