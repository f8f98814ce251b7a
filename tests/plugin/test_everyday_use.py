"""Selections, reruns, waivers and annotations, on own checks that ask for no cluster."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from podconform.cli import main
from podconform.common.catalogue import select
from podconform.reporting.files import clear_reports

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
        ["installed", "webhook"],
    )
    assert main(["list", "-k", "no-such-check"]) == main(["list", "-k", "and and"]) == 2


@pytest.fixture
def podconform(tmp_path):
    (tmp_path / "test_my.py").write_text(CHECKS)

    def run(*arguments, keys="", **environment):
        (tmp_path / "target.yaml").write_text(TARGET + keys)
        command = [sys.executable, "-m", "podconform", "run", "--provider=embedded", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        done.ran = [line.removeprefix("[1.34] ") for line in done.stdout.splitlines() if line.startswith("[1.34] ")]
        return done

    return run


@pytest.mark.slow
def test_stop_at_the_first_failure_and_repeat_it(podconform, tmp_path):
    first = podconform("-k", "my/", "-x", GITHUB_ACTIONS="true")
    slip = podconform("--last-failed", "--target=package:podconform_fixtures/targets/dead-webhook.yaml")
    second = podconform("--last-failed")
    again = shlex.split(second.stdout.partition("Again: ")[2].partition("\n")[0])
    whole = (tmp_path / "reports/conformance.json").read_text()
    third = podconform(*again[2:])

    assert (first.returncode, first.ran) == (1, ["passed my/good", "failed my/bad"])
    [annotation] = [line for line in first.stdout.splitlines() if line.lstrip().startswith("::") or "##[" in line]
    assert annotation.startswith("::error title=my/bad failed [1.34%2C embedded]::100%25%0A::error::forged")
    assert (slip.returncode, "was of mine, not dead-webhook" in slip.stderr) == (2, True)
    assert again[-2:] == ["-k", "my/bad"]
    assert second.ran == third.ran == ["failed my/bad"]
    assert (tmp_path / "reports/conformance.json").read_text() == whole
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


DAMAGE = """
from podconform import AdmissionResult, Inconclusive, Unsupported

def losing(*keys, owns="/spec/schedulerName"):
    spec = {"hostname": "a", "subdomain": "b"}
    kept = {key: value for key, value in spec.items() if key not in keys}
    return AdmissionResult("hook", {"spec": spec}, {"spec": kept}, None, (owns,))

def known(): losing("hostname").assert_intact()

def test_known(): known()
def test_said_twice(): known(); losing("hostname").assert_kept("/spec/hostname", False)
def test_rest_unsupported(): known(); raise Unsupported("no")
def test_both_at_once(): losing("hostname", "subdomain").assert_intact()
def test_later_damage(): known(); losing("subdomain").assert_intact()
def test_later_owned_loss(): losing("hostname", "subdomain", owns="/spec").assert_kept("/spec/subdomain", False)
def test_later_failure(): known(); losing("hostname").assert_kept("/spec/subdomain", False)
def test_same_words(): assert False, losing("hostname").explanation
def test_subtest(subtests):
    with subtests.test(): assert False
    known()
def test_later_doubt(): known(); raise Inconclusive("no")
def test_expired(): known()
"""


@pytest.mark.slow
def test_a_waiver_of_fields_covers_nothing_else(podconform, tmp_path):
    (tmp_path / "test_my.py").write_text(DAMAGE)
    names = [name.replace("_", "-") for name in re.findall(r"def test_(\w+)", DAMAGE)]
    waiver = "{reason: Soon., fields: [/spec/hostname], expires: %s-01-31}"
    keys = "".join(f"\n  my/{name}: {waiver % (2020 if name == 'expired' else 2999)}" for name in names)

    done = podconform("-k", "my/", "--set", "license=ABCD-1234", keys=f"waivers:{keys}")

    last = {name: word for word, name in map(str.split, done.ran)}
    assert list(last.values()) == [*["waived"] * 3, *["failed"] * 6, "inconclusive", "failed"], done.stdout
    for words in "Not among the waiver's `fields`: /spec/subdomain", "expired on 2020-01-31", "--set ... --out":
        assert words in done.stdout
    assert "my/known (failed, until 2999-01-31): Soon.\n    hook changed fields" in done.stdout
    assert "ABCD" not in done.stdout + "".join(path.read_text() for path in tmp_path.glob("reports/**/*.*"))
    clear_reports(tmp_path / "reports")
    assert list((tmp_path / "reports").iterdir()) == []


@pytest.mark.slow
def test_strict_fails_on_a_warning(podconform):
    done = podconform("-k", "my/good", "--strict", keys="waivers: {my/good: Old.}")

    assert (done.returncode, done.ran) == (1, ["passed my/good"])
    assert "Judged: mine, no commit, at 20" in done.stdout


def test_last_failed_needs_a_report(tmp_path, capsys):
    assert main(["run", "--last-failed", f"--out={tmp_path}"]) == 2
    assert "needs the report of an earlier run" in capsys.readouterr().err
