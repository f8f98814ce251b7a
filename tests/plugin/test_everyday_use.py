"""Selections, reruns, waivers and annotations, on own checks that ask for no cluster."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from podconform.cli import main
from podconform.common.catalogue import select

TARGET = "name: mine\nextends: package:podconform_fixtures/targets/sidecar-injector/target.yaml\nchecks: [test_my.py]\n"
CHECKS = """
def test_good(findings): findings.note("took 3 tries")
def test_bad(): assert False, "100%\\n::error::forged ##[error]too"
def test_bad_again(): assert False, "no"
"""
IDS = ["a-b/kept", "a-b/kept-too", "c/kept", "c/size[x y]", "c/size[2]"]


@pytest.mark.parametrize(
    ("expression", "chosen"),
    [
        ("a-b/kept", [0]),
        ("a_b/kept or c/size", [0, 3, 4]),
        ("c/size[x y]", [3]),
        ("a-b/kep", [0, 1]),
        ("kept and not a-b/kept", [1, 2]),
        ("test_a_b.py and test_kept_too", [1]),
        ("1.34 and not KEPT", [3, 4]),
    ],
)
def test_a_whole_id_selects_itself_and_any_other_word_all_that_hold_it(expression, chosen):
    assert select(expression, IDS, "1.34") == [IDS[index] for index in chosen]


def test_list_selects_and_prints_json(capsys):
    assert main(["list", "--json", "-k", "cert-rotation/new-ca"]) == 0
    [check] = json.loads(capsys.readouterr().out)
    assert (check["id"], check["group"], check["needs"]) == (
        "cert-rotation/new-ca",
        "cert-rotation",
        ["cert-rotation", "installed"],
    )
    assert main(["list", "-k", "no-such-check"]) == main(["list", "-k", "and and"]) == 2


@pytest.fixture
def podconform(tmp_path):
    (tmp_path / "test_my.py").write_text(CHECKS)

    def run(*arguments, keys="", **environment):
        (tmp_path / "target.yaml").write_text(TARGET + keys)
        command = [sys.executable, "-m", "podconform", "run", "--provider=embedded", "--target=target.yaml", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        done.ran = [line.removeprefix("[1.34] ") for line in done.stdout.splitlines() if line.startswith("[1.34] ")]
        return done

    return run


@pytest.mark.slow
def test_stop_at_the_first_failure_and_repeat_it(podconform):
    first = podconform("-k", "my/", "-x", GITHUB_ACTIONS="true")
    slip = podconform("--last-failed", "--target=package:podconform_fixtures/targets/dead-webhook.yaml")
    second = podconform("--last-failed")
    again = shlex.split(second.stdout.partition("Again: ")[2].partition("\n")[0])
    third = podconform(*again[2:])

    assert (first.returncode, first.ran) == (1, ["passed my/good", "failed my/bad"])
    [annotation] = [line for line in first.stdout.splitlines() if line.lstrip().startswith("::") or "##[" in line]
    assert annotation.startswith("::error title=my/bad failed [1.34%2C embedded]::100%25%0A::error::forged")
    assert (slip.returncode, "was of mine, not dead-webhook" in slip.stderr) == (2, True)
    assert again[-2:] == ["-k", "my/bad"]
    assert second.ran == third.ran == ["failed my/bad"]
    assert "upgrade" not in first.stdout + third.stdout


@pytest.mark.slow
def test_waivers_of_own_checks(podconform, tmp_path):
    done = podconform("-k", "my/", "-xv", keys="waivers: {my/good: Old., my/bad: Soon., my/bad-again: Later.}")
    allure = [json.loads(path.read_text()) for path in tmp_path.glob("reports/allure-results/*-result.json")]
    unknown = podconform("-k", "my/", keys="waivers: {my/bda: Soon.}")

    assert done.returncode == 0
    for words in "my/bad-again (failed): Later.", "the waiver of my/good was not needed", "    took 3 tries":
        assert words in done.stdout
    [waived] = [result for result in allure if result["name"] == "my/bad"]
    assert (waived["status"], "waived: Soon." in waived["statusDetails"]["message"]) == ("skipped", True)
    assert (unknown.returncode, "waivers.my/bda is not the id of a check" in unknown.stderr) == (2, True)


def test_last_failed_needs_a_report(tmp_path, capsys):
    assert main(["run", "--last-failed", f"--out={tmp_path}"]) == 2
    assert "needs the report of an earlier run" in capsys.readouterr().err
