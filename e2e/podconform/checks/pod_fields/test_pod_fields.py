from podconform import Admission, Findings, conclude
from podconform.checks.pod_fields.future_fields import expect_future_fields_kept
from podconform.checks.pod_fields.sweeps import PodFields
from podconform.pods.advice import explain_damage
from podconform.pods.generation.crowd import pods_with_shared_keys


def test_kept_on_mutated_pod(admission: Admission, findings: Findings) -> None:
    """A pod that the webhook mutates MUST be admitted with any valid field, and keep each that it does not own."""
    PodFields(admission, findings).on_mutated_pods().assert_intact()


def test_kept_on_untouched_pod(admission: Admission, findings: Findings) -> None:
    """A pod that the webhook sees and leaves MUST be admitted with any valid field, and keep them all."""
    PodFields(admission, findings).on_untouched_pods().assert_intact()


def test_items_with_one_key_kept(admission: Admission, findings: Findings) -> None:
    """List items that share a key, such as one port for TCP and for UDP, MUST all be kept."""
    bases = [*(result.sent for result in admission.triggered()), *admission.untouched_pods()]
    trials = admission.trial(
        (f"a pod {words}", pod) for base in bases for words, pod in pods_with_shared_keys(base).items()
    )
    damage = [change for _, result in trials.admitted for change in result.damage]
    assert not damage, explain_damage(admission.webhook, damage)
    conclude(trials, findings, admission.webhook)


def test_future_fields_kept(admission: Admission, findings: Findings) -> None:
    """A pod with fields that no Kubernetes has yet MUST be admitted, and keep them all."""
    expect_future_fields_kept(admission, findings)
