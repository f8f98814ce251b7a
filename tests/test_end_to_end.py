"""The whole suite against the shipped webhook and chart on a real control plane, as `make e2e` runs it."""

import json
from xml.etree import ElementTree

import pytest

from podconform.common.catalogue import catalogue
from support.command import podconform

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    done = podconform("run", "--provider=embedded", f"--out={folder}")
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def test_every_check_that_applies_passes_unless_it_needs_a_kubelet(out):
    report = json.loads((out / "conformance.json").read_text())

    [run] = report["runs"]
    assert (report["schema"], report["verdict"], run["provider"]) == (1, "conformant", "embedded")
    expected = {check.id: "not-run" if "kubelet" in check.needs else "passed" for check in catalogue()}
    # The webhook's rules match nothing but new pods.
    expected |= {check.id: "unsupported" for check in catalogue() if check.group == "other-requests"}
    # No namespace has to opt in, and Helm itself registers the webhook.
    expected |= dict.fromkeys(("availability/own-namespace-labelled", "upgrade/registration-is-renewed"), "unsupported")
    assert {check["id"]: check["outcome"] for check in run["checks"]} == expected
    assert [warning for check in run["checks"] for warning in check["warnings"]] == []


def test_the_report_names_its_target_its_tools_and_what_was_simulated(out):
    report = json.loads((out / "conformance.json").read_text())

    [run] = report["runs"]
    assert report["target"]["digest"].startswith("sha256:")
    assert {"etcd", "helm", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} <= set(run["tools"])
    assert all(name in " ".join(run["simulated"]) for name in ("node", "LINSTOR", "cert-manager"))


def test_every_form_of_the_report_has_the_ledger(out):
    [run] = json.loads((out / "conformance.json").read_text())["runs"]

    [line] = run["mutators"]
    assert (line["name"], line["failed"], line["denied"]) == ("linstor-scheduler-admission.linbit.com", 0, 0)
    assert line["answered"] > line["changed"] > 100
    assert line["fields"] > 500
    for name in ("report.html", "summary.md", "junit.xml"):
        assert f"{line['answered']} calls answered" in (out / name).read_text()


def test_the_report_shows_the_change_and_is_the_same_as_itself(out):
    done = podconform("diff", str(out), str(out))

    assert done.returncode == 0, done.stdout
    assert "+ schedulerName" in (out / "report.html").read_text()


def test_junit_and_allure_have_one_case_for_each_check(out):
    cases = ElementTree.parse(out / "junit.xml").findall(".//testcase")
    results = [json.loads(path.read_text()) for path in out.glob("allure-results/*-result.json")]

    assert len(cases) == len(catalogue())
    assert sorted(result["name"] for result in results) == sorted(check.id for check in catalogue())


def test_the_gate_accepts_an_embedded_run_only_when_told_to(out):
    assert podconform("gate", out, "--require=1.34").returncode == 2
    assert podconform("gate", out, "--require=1.34", "--allow-embedded").returncode == 0
    assert podconform("gate", out, "--require=1.33,1.34", "--allow-embedded").returncode == 2
