"""The faults' files, with no cluster."""

import pytest

from podconform.checks.probe.findings import ProbeCheck
from podconform.common.catalogue import GROUPS
from podconform.common.errors import CannotTell
from podconform.target.file import load_target
from podconform_fixtures.faults.cases import KINDS, TARGETS, Case, embedded_checks, gaps, load_cases
from podconform_fixtures.faults.targets import target_file

CASES = load_cases()


def test_every_check_that_runs_on_embedded_and_every_kind_has_a_fault():
    assert gaps(CASES) == []


def test_a_missing_fault_is_a_gap_even_with_the_dead_webhook():
    found = gaps([case for case in CASES if case.may_pass])

    assert len(found) == len(embedded_checks()) + len(KINDS)
    assert "no fault for the check image-volumes/kept-on-mutated-pod" in found
    assert "no fault for the check image-volumes/content-is-mounted" not in found


def test_there_are_enough_of_both():
    correct = sum(bool(case.correct_in) for case in CASES)

    assert correct >= 3
    assert len(CASES) - correct >= 20


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_names_real_checks_and_makes_a_valid_target(case, tmp_path):
    known = {"probe", *(f"probe/{check}" for check in ProbeCheck)} if case.probe else set(embedded_checks())

    known |= set(embedded_checks()) if case.probe == "k8s" else set()
    known = {"audit/fixture.example.com (configuration fixture)"} if case.audit else known
    known |= {*case.catchers, *case.correct_in} if "checks" in case.target else set()  # known only once collected
    assert set(case.catchers) <= known
    assert {*case.may_pass, *case.correct_in} <= {*known, *GROUPS, "all"}
    target = load_target(target_file(case, tmp_path))
    assert target.plain or (target.chart.source / "Chart.yaml").is_file()


def test_an_edit_changes_only_a_copy_and_must_apply(tmp_path):
    def edited(old, folder):
        folder.mkdir()
        case = Case("a", "b", "c", edits=[{"file": "values.yaml", "old": old, "new": "replicas: 7"}])
        return load_target(target_file(case, folder)).chart.source / "values.yaml"

    assert "replicas: 7" in edited("replicas: 2", tmp_path / "one").read_text()
    assert "replicas: 2" in (TARGETS / "sidecar-injector/chart/values.yaml").read_text()
    with pytest.raises(CannotTell, match="holds it 0 times"):
        edited("replicas: 3", tmp_path / "two")


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ("{summary: a, kind: other}", "needs either"),
        ("{summary: a, kind: new, fails: {a/b: c}}", "needs a `kind`"),
        ("{summary: a, kind: other, fails: {a/b: ''}}", "needs words"),
        ("{summary: a, kind: other, fail: {a/b: c}}", "'fail'"),
    ],
)
def test_an_entry_that_would_prove_nothing_is_refused(tmp_path, entry, error):
    (tmp_path / "group.yaml").write_text(f"fault: {entry}")

    with pytest.raises(CannotTell, match=error):
        load_cases(tmp_path)
