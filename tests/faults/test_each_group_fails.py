"""A broken target for each group, so that a check which stops checking is noticed before the nightly faults."""

import pytest

from podconform.common.catalogue import GROUPS
from podconform_fixtures.faults.__main__ import main
from podconform_fixtures.faults.cases import load_cases
from podconform_fixtures.faults.targets import target_file
from support.command import podconform

FAULTS = [
    "typed-1-25",
    "second-webhook-strips-sidecars",
    "replaces-dns-config",
    "appends-to-template",
    "mounts-without-volume",
    "injects-on-update",
    "sees-too-much",
    "has-the-last-word",
    "ignores-non-drbd",
    "service-selects-two-workloads",
    "certificate-loaded-once",
    "sees-every-pod",
    "keeps-its-webhook",
    "policy-replaces-a-list",
]


def test_every_group_has_a_fault_that_must_fail_it():
    failed = {check for case in load_cases() if case.name in FAULTS for check in case.fails}

    assert {check.partition("/")[0] for check in failed} >= set(GROUPS)


@pytest.mark.cluster
@pytest.mark.parametrize("fault", FAULTS)
def test_is_caught_in_the_expected_words(fault, tmp_path, capsys):
    assert main([fault, f"--out={tmp_path}"]) == 0, capsys.readouterr().out


@pytest.mark.cluster
def test_a_release_that_one_check_left_broken_does_not_fail_the_next(tmp_path):
    (case,) = (case for case in load_cases() if case.name == "only-the-first-mutates")
    flags = "--provider=embedded", f"--target={target_file(case, tmp_path)}", f"--out={tmp_path / 'reports'}"

    done = podconform("run", *flags, "-k", "rolling-restart or api-server-restart")

    assert "failed availability/rolling-restart" in done.stdout
    assert "passed availability/api-server-restart" in done.stdout
