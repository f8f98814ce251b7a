"""The probe's own results as checks, so that `probe --k8s` selects and reports them with the rest."""

from collections.abc import Callable

from podconform.cluster.waiting import expect
from podconform.core.errors import Inconclusive, Unsupported
from podconform.core.report import Outcome
from podconform.harness.findings import Findings
from podconform.probe.findings import REQUIREMENTS, ProbeCheck
from podconform.probe.subject import Subject


def _reporting(check: ProbeCheck) -> Callable[[Subject, Findings], None]:
    def test(subject: Subject, findings: Findings) -> None:
        if not subject.registration.pod_hooks:
            raise Unsupported("the webhook's rules match workloads and no new pod")
        result = subject.probed.findings.results(subject.url)[list(ProbeCheck).index(check)]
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
