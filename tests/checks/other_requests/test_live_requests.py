"""`other-requests` and the direct checks of `pod-fields`, behind one API server. `make faults` has every case."""

import pytest

from podconform.common.errors import Unsupported
from podconform_fixtures.faults.cases import load_cases
from support.live_checks import behind, plane, run

__all__ = ["behind", "plane"]

pytestmark = pytest.mark.cluster

CASES = {case.name: case for case in load_cases()}


def test_a_webhook_for_everything_passes_and_no_finalizer_stays(behind):
    case = CASES["minds-every-request"]
    environment = behind(case.behaviour, case.webhook)

    for name in ("pod-updates", "deletes", "subresources", "debug-containers", "other-objects"):
        findings = run(environment, f"other-requests/{name}")
        assert (findings.warnings, findings.evidence) == ([], {})

    namespaces = [sandbox.namespace for sandbox in environment.sandboxes]
    environment.clear_sandboxes()
    assert [pod for namespace in namespaces for pod in environment.api.list("Pod", namespace)] == []


@pytest.mark.parametrize(
    "name", ["injects-on-update", "decodes-deleted-object", "crashes-on-delete", "rebuilds-templates", "merges-ports"]
)
def test_a_fault_is_caught_and_does_not_block_the_clean_up(behind, name):
    case = CASES[name]
    environment = behind(case.behaviour, case.webhook)
    check, words = next(iter(case.fails.items()))

    with pytest.raises(AssertionError) as failure:
        run(environment, check)

    assert words in str(failure.value)
    environment.clear_sandboxes()


def test_todays_types_fail_only_on_future_fields(behind):
    environment = behind("typed-newest")

    with pytest.raises(AssertionError, match="podconformFutureField"):
        run(environment, "pod-fields/future-fields-kept")
    with pytest.raises(Unsupported, match="rules match no delete"):
        run(environment, "other-requests/deletes")
