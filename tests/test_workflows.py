"""The workflows, the composite action and the Makefile, as far as they can be tried without GitHub."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from podconform.common.versions import VERSIONS
from podconform.tools.cache import tool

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

    assert json.loads(printed) == [str(version) for version in VERSIONS]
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
    said = make(venv, "gate", TARGET="a b", ARGS="--require 1.34").stdout
    assert said.splitlines() == ["gate", "reports", "--target", "a b", "--require", "1.34"]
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


@pytest.mark.parametrize(("help_text", "flags"), [("--load  Shorthand for an output", "--load "), ("--rm", "")])
def test_the_image_is_loaded_where_it_can_be_and_published_for_two_architectures(tmp_path, help_text, flags):
    (tmp_path / "docker").write_text(f'#!/bin/sh\n[ "$2" = --help ] && echo "{help_text}" || echo "$@"\n')
    (tmp_path / "docker").chmod(0o755)
    settings = {"DOCKER": str(tmp_path / "docker"), "IMAGE_REPOSITORY": "r/i"}

    built, pushed = execute("make", "--silent", "image", "push-image", **settings).stdout.splitlines()

    assert built.startswith(f"build {flags}--tag r/i:")
    assert pushed.startswith("buildx build --platform linux/amd64,linux/arm64 --push --tag r/i:")
    assert execute("make", "--silent", "push-image", "PLATFORMS=", **settings).stdout.startswith("push r/i:")


def test_the_actions_cache_key_follows_the_tools_versions(tmp_path):
    steps = ACTIONS[ROOT / "action.yml"]["runs"]["steps"]
    [script] = [step["run"] for step in steps if step.get("id") == "tools"]
    [cache] = [step["with"] for step in steps if step.get("uses", "").startswith("actions/cache@")]
    shutil.copy(ROOT / "Makefile", tmp_path)
    for folder in "e2e", "webhook":
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))

    def key(**variables):
        places = {"GITHUB_ACTION_PATH": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}
        assert execute("bash", "-ec", script, **places, **variables).stderr == ""
        return (tmp_path / "output").read_text().splitlines()[-1]

    keys = [key(), key(), key(K8S="1.33,1.34"), key(PODCONFORM_HELM_VERSION="4")]
    for pins in "tools/cache.py", "common/versions.py":
        (tmp_path / "e2e/podconform" / pins).write_text("other versions")
        keys.append(key())

    assert keys[0] == keys[1] and len(set(keys)) == 5
    assert all(re.fullmatch(r"key=[\d-]+", key) for key in keys)  # GitHub refuses a comma
    assert "steps.tools.outputs.key" in cache["key"]


def test_a_python3_that_is_too_old_gives_way_to_a_newer_one(tmp_path):
    (tmp_path / "python3").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "python3.14").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    for program in tmp_path.iterdir():
        program.chmod(0o755)

    assert execute("make", "versions", PATH=f"{tmp_path}:{os.environ['PATH']}").returncode == 0


def test_an_intel_mac_gets_a_cryptography_that_has_a_wheel():
    lines = re.findall(r"(?m)^cryptography==[^\\]*", (ROOT / "requirements.lock").read_text())
    mac = {"sys_platform": "darwin", "platform_machine": "x86_64"}

    [pin] = [pin for pin in map(Requirement, lines) if not pin.marker or pin.marker.evaluate(mac)]

    assert str(pin.specifier).startswith("==48.")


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


def test_the_action_puts_the_diff_in_the_summary_and_goes_on(venv, tmp_path):
    [script] = [step["run"] for step in ACTIONS[ROOT / "action.yml"]["runs"]["steps"] if step.get("id") == "diff"]
    inputs = {"RUNNER_TEMP": str(venv.parent), "OUT": "reports", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}

    result = execute("bash", "-ec", script, BASELINE=ODD_TEXT, CODE="1", **inputs)

    assert result.returncode == 0
    assert (tmp_path / "summary").read_text().splitlines() == ["", "diff", "--markdown", "--", ODD_TEXT, "reports"]


def test_the_actions_artifact_is_named_after_the_target(tmp_path):
    *steps, upload = ACTIONS[ROOT / "action.yml"]["runs"]["steps"]
    [script] = [step["run"] for step in steps if step.get("id") == "name"]

    execute("bash", "-ec", script, TARGET='a/b "c"\n.yaml', GITHUB_OUTPUT=str(tmp_path / "output"))

    assert (tmp_path / "output").read_text() == "target=a-b--c--.yaml\n"
    assert "steps.name.outputs.target" in upload["with"]["name"]
