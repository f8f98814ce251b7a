"""What users of 0.1.0 typed and stored. Never regenerate the files here; tests/gate holds its conformance.json."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import podconform
from podconform.cli import main
from podconform.common.catalogue import catalogue
from podconform.reporting.verdict import exit_code
from podconform.target.file import load_target
from support.reports import check, report, run

HERE = Path(__file__).parent
FLAGS = {
    "run": "--k8s --provider --target --out --keep --node-image --base-image --kube-scheduler-image "
    "--cert-manager-manifest --timeout-scale --kubeconfig -k --jobs",
    "list": "--markdown",
    "probe": "--ca --allow --pod --timeout-scale",
    "audit": "--kubeconfig --namespace --pod --timeout-scale",
    "gate": "--require --allow-embedded",
    "schema": "",
}
FIXTURES = "admission, environment, examples, findings, release, sandbox, target"


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])

    assert set(FLAGS[command].split()) <= set(capsys.readouterr().out.split())


def test_check_ids_and_their_order():
    released = (HERE / "check-ids.txt").read_text().split()

    assert [check.id for check in catalogue() if check.id in released] == released


@pytest.mark.parametrize(
    ("outcome", "cause", "code"),
    [
        ("unsupported", None, 0),
        ("not-run", "needs-kubelet", 0),
        ("not-run", "deselected", 0),
        ("failed", None, 1),
        ("not-run", "setup-failed", 2),
        ("not-run", "interrupted", 2),
    ],
)
def test_exit_codes(outcome, cause, code):
    assert exit_code(report(run(check(), check("a/b", outcome, cause)))) == code


def test_the_reports_of_cb08a69_open_whole_and_count_as_ours(tmp_path, monkeypatch, capsys):
    shutil.copytree(HERE / "reports-cb08a69", tmp_path / "reports")
    monkeypatch.chdir(tmp_path)

    assert main(["gate", "reports", "--allow-embedded"]) == 0
    said = capsys.readouterr().out
    for words in "example, commit c0ffee", "a/slow: it took 9 s", "Mended in 2.0.", "it lost a field", "1 not run":
        assert words in said
    assert main(["run", "--tagret", "x"]) == 2
    assert list((tmp_path / "reports").iterdir()) == []


def test_a_target_file():
    target = load_target(HERE / "target.yaml")

    assert podconform.Feature.LINSTOR_SCHEDULING in target.features
    assert target.chart.values["linstor"] == {"endpoint": "${linstor.endpoint}"}
    assert (len(target.variants), len(target.upgrade_from), len(target.mutated_pods)) == (5, 2, 2)


@pytest.mark.slow
def test_fixtures_and_the_reports_keys(tmp_path):
    (tmp_path / "test_upgrade.py").write_text(f"def test_uninstall({FIXTURES}): pass")
    command = [sys.executable, "-m", "pytest", "-ppodconform.plugin", "--provider=embedded", "--setup-plan"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "test_uninstall[1.34] (fixtures used:" in done.stdout, done.stdout
    assert "not found" not in done.stdout
    old = json.loads((HERE.parent / "gate/schema-1.json").read_text())
    new = json.loads((tmp_path / "reports/conformance.json").read_text())
    for path in (lambda top: top, lambda top: top["runs"][0], lambda top: top["runs"][0]["checks"][0]):
        assert path(old).keys() <= path(new).keys()
