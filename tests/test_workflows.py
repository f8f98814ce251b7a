"""The workflows, the composite action and the Makefile, as far as they can be tried without GitHub."""

import json
import os
import re
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest
import yaml

from podconform.cluster.tools import tool
from podconform.core.versions import versions_of

ROOT = Path(__file__).parent.parent
WORKFLOWS = {path: yaml.safe_load(path.read_text()) for path in sorted(ROOT.glob(".github/workflows/*.yml"))}
ACTIONS = {path: yaml.safe_load(path.read_text()) for path in [ROOT / "action.yml", *ROOT.glob(".github/actions/*/*")]}
JOBS = {path.stem: workflow["jobs"] for path, workflow in WORKFLOWS.items()}
STEPS = [step for jobs in JOBS.values() for job in jobs.values() for step in job.get("steps", [])]
STEPS += [step for action in ACTIONS.values() for step in action["runs"]["steps"]]
ODD_TEXT = 'it\'s $(touch x) `y` "z"; a b'


def execute(*command, **variables):
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture
def venv(tmp_path):
    """An installed environment whose `podconform` prints its arguments."""
    program = tmp_path / "a folder" / "podconform-venv" / "bin" / "podconform"
    program.parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\nexit ${CODE:-0}\n")
    program.chmod(0o755)
    return program.parent.parent


def make(venv, *arguments, **variables):
    return execute("make", f"--assume-old={venv}/.installed", f"VENV={venv}", *arguments, **variables)


def test_actionlint_is_clean():
    result = execute(tool("actionlint"), *WORKFLOWS)

    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_no_expression_is_pasted_into_a_shell_line():
    assert [step["run"] for step in STEPS if "${{" in step.get("run", "")] == []


def test_every_make_target_in_a_step_exists():
    targets = {
        word
        for step in STEPS
        for line in re.findall(r"make ([a-z][a-z0-9 -]*)", step.get("run", ""))
        for word in line.split()
    }

    assert {"e2e", "gate", "test"} <= targets <= set(re.findall(r"(?m)^([a-z0-9-]+):", (ROOT / "Makefile").read_text()))


def test_only_jobs_after_the_gate_may_write():
    assert all(workflow["permissions"] == {"contents": "read"} for workflow in WORKFLOWS.values())
    writers = {(name, key): job for name, jobs in JOBS.items() for key, job in jobs.items() if "permissions" in job}

    assert set(writers) == {("release", "publish-image-and-chart"), ("release", "publish-wheel")}
    assert all("ci" in job["needs"] and "if" not in job for job in writers.values())
    assert JOBS["release"]["ci"] == {"uses": "./.github/workflows/ci.yml"}


def test_the_matrix_is_the_table_of_versions():
    printed = execute("make", "versions", PYTHON=sys.executable).stdout

    assert json.loads(printed) == [str(version) for version in versions_of("kind")]
    assert [
        path for path in [*WORKFLOWS, *ACTIONS, ROOT / "Makefile"] if re.search(r"\b1\.[23]\d\b", path.read_text())
    ] == []


def test_the_gate_job_always_runs_and_hears_from_every_other():
    gate = JOBS["ci"]["gate"]

    assert gate["if"] == "always()"
    assert set(gate["needs"]) == set(JOBS["ci"]) - {"gate"}
    assert [step["run"] for step in gate["steps"] if "run" in step] == ["make gate", "make jobs-passed"]
    assert not any("continue-on-error" in path.read_text() for path in WORKFLOWS)


@pytest.mark.parametrize("results", ["success failure", "cancelled success", "success skipped success", ""])
def test_the_gate_job_takes_nothing_but_success(results):
    assert execute("make", "jobs-passed", RESULTS="success success").returncode == 0
    assert execute("make", "jobs-passed", RESULTS=results).returncode != 0


@pytest.mark.parametrize("fault", [{"TAG": "v99"}, {"TAG": ODD_TEXT}, {"REGISTRY": ""}, {"CHART_REPOSITORY": ""}])
def test_a_release_needs_the_projects_version_and_its_settings(fault):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    settings = {"TAG": f"v{version}", "REGISTRY": "r", "IMAGE_REPOSITORY": "r/i", "CHART_REPOSITORY": "r/c"}

    assert execute("make", "releasable", **settings).returncode == 0
    assert execute("make", "releasable", **settings | fault).returncode != 0


def test_make_passes_options_as_text(venv):
    e2e = ["--assume-old=clear-reports", "e2e"]  # the checkout's own reports must stay
    assert make(venv, *e2e).stdout.splitlines() == ["run"]
    assert make(venv, "gate").stdout.splitlines() == ["gate", "reports", "--require", "all"]
    said = make(venv, *e2e, K8S="all", PROVIDER="kind", TARGET=ODD_TEXT, OUT="a b", ARGS="-k 'x or y'").stdout
    assert said.splitlines() == [
        *("run", "--k8s", "all", "--provider", "kind"),
        *("--target", ODD_TEXT, "--out", "a b", "-k", "x or y"),
    ]


def test_the_packaged_chart_names_the_published_image(tmp_path):
    result = make(sys.prefix, "chart", f"DIST={tmp_path}", IMAGE_REPOSITORY="a.example/b", PODCONFORM_HELM=tool("helm"))

    assert result.returncode == 0, result.stderr
    with tarfile.open(*tmp_path.glob("*.tgz")) as chart:
        values = yaml.safe_load(chart.extractfile("linstor-scheduler/values.yaml"))
    assert values["extender"]["image"]["repository"] == "a.example/b"


def test_a_missing_python_gives_one_clear_line(tmp_path):
    result = execute("make", "install", f"VENV={tmp_path}/venv", "PYTHON=no-such-python")

    assert result.returncode == 2
    assert result.stderr.startswith("Python 3.11 or newer is needed")


def test_the_action_passes_inputs_as_text_and_keeps_the_exit_code(venv):
    [script] = [step["run"] for step in ACTIONS[ROOT / "action.yml"]["runs"]["steps"] if step.get("id") == "run"]
    inputs = {"RUNNER_TEMP": str(venv.parent), "PROVIDER": "kind", "OUT": "reports", "K8S": ""}

    result = execute("bash", "-ec", script, TARGET=ODD_TEXT, CODE="1", **inputs)

    assert result.stdout.splitlines() == ["run", "--target", ODD_TEXT, "--provider", "kind", "--out", "reports"]
    assert result.returncode == 1
    assert "name a target file" in execute("bash", "-ec", script, TARGET="", **inputs).stderr
