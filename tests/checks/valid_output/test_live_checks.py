"""The checks, called in this process behind one API server. `make faults` runs the same cases as commands."""

import re

import pytest

from podconform.cluster.base import Capability
from podconform.common.catalogue import catalogue
from podconform.common.errors import Inconclusive, Unsupported
from podconform_fixtures.faults.cases import load_cases
from support.live_checks import behind, plane, run

__all__ = ["behind", "plane"]

pytestmark = pytest.mark.cluster

GROUP = [check.id for check in catalogue() if check.group == "valid-output" and "installed" not in check.needs]
# The first fault of each check.
FAULTS = {c.catchers[0]: c for c in reversed(load_cases()) if c.group == "valid-output" and c.catchers}.values()


def test_the_fixed_twin_draws_no_warning_and_every_kind_of_pod_is_valid(behind):
    environment = behind("careful-injector")

    found = {check: run(environment, check) for check in GROUP}

    assert {check: findings.warnings for check, findings in found.items() if findings.warnings} == {}
    left_out = found.pop("valid-output/fields-taken-away").evidence["pods that were left out"]
    assert re.findall(r"a pod ([^:]+):", left_out) == [f"without spec.containers[app]{key}" for key in ("", ".image")]
    assert {check: findings.evidence for check, findings in found.items() if findings.evidence} == {}


def test_a_triggers_own_settings_leave_no_kind_of_pod_out_or_short_of_room(behind):
    settings = {"resources": {"requests": {"cpu": "100m"}}, "securityContext": {"allowPrivilegeEscalation": False}}

    findings = run(behind("careful-injector", **settings), "valid-output/kinds-of-pod")

    assert (findings.warnings, findings.evidence) == ([], {})


@pytest.mark.parametrize("case", FAULTS, ids=lambda case: case.name)
def test_a_fault_is_caught(behind, case):
    environment = behind(case.behaviour, case.webhook)

    for check, words in case.fails.items():
        with pytest.raises(AssertionError) as failure:
            run(environment, check)
        assert words in str(failure.value)
    for check, words in case.warns.items():
        assert words in "\n".join(run(environment, check).warnings)


def test_a_check_whose_pods_are_all_denied_does_not_pass(behind):
    with pytest.raises(Unsupported, match="must not run on the host's network"):
        run(behind("denies-host-network"), "valid-output/host-network-pods")


@pytest.mark.parametrize(
    ("behaviour", "check"),
    [
        ("defaults-node-selector", "valid-output/placement-not-widened"),
        ("stamps-the-time", "coexistence/own-output-is-left-alone"),
        ("skips-dry-runs", "coexistence/own-output-is-left-alone"),
        ("skips-dry-runs", "valid-output/placement-not-widened"),
    ],
)
def test_an_ordinary_webhook_passes_and_no_pod_can_run(behind, behaviour, check):
    environment = behind(behaviour)

    run(environment, check)

    pods = environment.api.list("Pod", environment.sandboxes[-1].namespace)
    assert len(pods) <= 1
    assert all(pod["spec"]["schedulingGates"] for pod in pods)


def test_no_generated_pod_is_stored_in_a_cluster_that_is_not_ours(behind):
    environment = behind("skips-dry-runs")
    environment.cluster.capabilities -= {Capability.DISPOSABLE}

    with pytest.raises(Inconclusive, match="skips dry runs"):
        run(environment, "valid-output/kinds-of-pod")
