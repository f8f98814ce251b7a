"""Every field of the cluster's own Pod schema, so that a new one is covered on the day that it ships."""

from podconform.harness.admission import Admission
from podconform.harness.findings import Findings
from podconform.harness.pod_fields import PodFields


def test_kept_on_mutated_pod(admission: Admission, findings: Findings) -> None:
    """A pod that the webhook mutates MUST be admitted with any valid field, and keep each that it does not own."""
    PodFields(admission, findings).on_mutated_pods().assert_intact()


def test_kept_on_untouched_pod(admission: Admission, findings: Findings) -> None:
    """A pod that the webhook sees and leaves MUST be admitted with any valid field, and keep them all."""
    PodFields(admission, findings).on_untouched_pods().assert_intact()
