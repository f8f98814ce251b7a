"""The probe's own results as checks, so that `probe --k8s` selects and reports them with the rest."""

from collections.abc import Callable

from podconform.checks.probe.endpoint import Endpoint
from podconform.checks.probe.findings import REQUIREMENTS, ProbeCheck
from podconform.common.errors import Inconclusive, Unsupported
from podconform.common.waiting import expect
from podconform.engine.result import Findings
from podconform.reporting.report import Outcome


def _reporting(check: ProbeCheck) -> Callable[[Endpoint, Findings], None]:
    def test(endpoint: Endpoint, findings: Findings) -> None:
        if not endpoint.registration.pod_hooks:
            raise Unsupported("the webhook's rules match workloads and no new pod")
        result = endpoint.probed.findings.results(endpoint.url)[list(ProbeCheck).index(check)]
        findings.warnings += result.warnings
        findings.notes += result.notes
        if result.inconclusive:
            raise Inconclusive(result.message)
        expect(result.outcome == Outcome.PASSED, result.message)

    test.__doc__ = REQUIREMENTS[check]
    return test


test_protocol = _reporting(ProbeCheck.PROTOCOL)
test_fields = _reporting(ProbeCheck.FIELDS)
test_order = _reporting(ProbeCheck.ORDER)
test_idempotence = _reporting(ProbeCheck.IDEMPOTENCE)
test_namespace = _reporting(ProbeCheck.NAMESPACE)
test_repeatability = _reporting(ProbeCheck.REPEATABILITY)
