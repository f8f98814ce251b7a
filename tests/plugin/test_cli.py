import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from podconform.cli import main
from podconform.common.catalogue import catalogue, check_id

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--provider=embedded", "--k8s=1.19"], "has no Kubernetes '1.19'; choose from 1.29"),
        (["--provider=embedded", "--k8s="], "has no Kubernetes ''"),
        (["--provider=kind", "--k8s=1.28"], "choose from 1.29"),
        (["--provider=existing"], "needs --kubeconfig"),
        (["--context=staging"], "--context needs --kubeconfig"),
        (["--provider=embedded", "--kubeconfig=config"], "--kubeconfig is for --provider existing"),
        (["--provider=kind", "--k8s=1.33,1.34", "--node-image=node"], "--node-image holds one Kubernetes version"),
        (["--provider=embedded", "--kube-scheduler-image=host:5000/name"], "must be NAME:TAG"),
        (["--provider=minikube"], "invalid choice"),
        (["--timeout-scale=nan"], "not a number above 0"),
        (["--target=a", "--target=b"], "--target: it takes one value, and was given 'a' and 'b'"),
        (["--provider=auto", "--provider=existing"], "it takes one value"),
        (["-k", "a", "-k", "b", "--target=absent.yaml"], "-k: it takes one value"),
        (
            ["--provider=embedded", "--provider=embedded", "--k8s=1.19", "--k8s=all", "--k8s=1.18"],
            "has no Kubernetes '1.19'",
        ),
        (["--jobs=0"], "not a whole number above 0"),
        (["--target=absent.yaml"], "cannot read absent.yaml"),
    ],
)
def test_bad_options_give_one_line(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    assert main(["run", *arguments]) == 2

    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize("line", ["probe x --ca", "audit --kubeconfig", "gate . --commit", "init . --chart-version"])
def test_no_command_keeps_only_the_last_value_of_a_flag(line, capsys):
    assert main([*line.split(), "a", line.rpartition(" ")[2], "b"]) == 2
    assert "takes one value, and was given 'a' and 'b'" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(("expression", "cause"), [("no-such-check", "no check matches"), ("and and", "-k")])
def test_a_bad_selection_gives_one_line(expression, cause, tmp_path):
    done = python("-m", "podconform", "run", "--provider=embedded", "-k", expression, cwd=tmp_path)

    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in line


@pytest.mark.slow
def test_a_missing_tool_gives_one_line_and_leaves_no_stale_pass(tmp_path):
    stale = tmp_path / "reports/conformance.json"
    stale.parent.mkdir()
    stale.write_text('{"schema": 1, "verdict": "conformant"}')

    done = python("-m", "podconform", "run", "--provider=embedded", cwd=tmp_path, PODCONFORM_HELM="no-such-helm")

    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert "no-such-helm" in line
    assert json.loads(stale.read_text())["verdict"] == "incomplete"


@pytest.mark.slow
def test_the_catalogue_is_what_pytest_collects():
    done = python("-m", "pytest", "e2e", "--collect-only", "-q", "--provider=embedded")

    names = [line.removesuffix("[1.34]").split("::") for line in done.stdout.splitlines() if "::" in line]
    assert [check_id(Path(file), function) for file, function in names] == [check.id for check in catalogue()]


def test_every_check_states_its_requirement():
    assert [check.id for check in catalogue() if not {"MUST", "SHOULD"} & set(check.requirement.split())] == []


def test_the_page_of_checks_is_current(capsys):
    assert main(["list", "--markdown"]) == 0

    assert capsys.readouterr().out == (ROOT / "docs/checks.md").read_text(), "run `make docs`"


def test_listing_imports_nothing_heavy():
    code = "import sys, podconform.cli as cli; cli.main(['list']); print(*sys.modules, file=sys.stderr)"

    loaded = set(python("-c", code).stderr.split())

    assert "podconform.common.catalogue" in loaded
    assert not loaded & {"pytest", "kubernetes", "rich", "yaml", "cryptography"}
