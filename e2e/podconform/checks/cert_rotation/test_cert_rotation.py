import pytest

from podconform import Admission, Examples, Findings, Trait, requires, steady_load
from podconform.checks.cert_rotation.self_managed import (
    SelfManaged,
    publishes_its_ca,
    warn_unless_it_publishes_a_new_ca,
)
from podconform.deploy.tls.rotation import Rotation, rotations_of

pytestmark = requires(Trait.INSTALLED, Trait.WEBHOOK)


@pytest.fixture
def rotations(admission: Admission) -> list[Rotation]:
    publishes_its_ca(admission.release)  # before any rotation hides it
    return rotations_of(admission.environment.cluster, admission.release)


def test_new_leaf(rotations: list[Rotation], admission: Admission, examples: Examples, findings: Findings) -> None:
    """A new certificate from the same CA MUST be served with no restart, and pods MUST still be mutated."""
    admission.mutate(examples.pod("plain"))

    for rotation in rotations:
        if own := SelfManaged.find(admission, rotation, findings):
            own.renew(ca=False)
        else:
            rotation.rotate_leaf(rotation.rotate_ca())  # a chart does not give away its own CA's key

        admission.mutate(examples.pod("plain"))
        assert own or not rotation.restarts(), f"these pods restarted: {rotation.restarts()}"


def test_new_ca(rotations: list[Rotation], admission: Admission, examples: Examples, findings: Findings) -> None:
    """A certificate from a new CA MUST be served with no restart, and pods mutated once the old CA is gone."""
    admission.mutate(examples.pod("plain"))

    for rotation in rotations:
        if own := SelfManaged.find(admission, rotation, findings):
            own.renew(ca=True)
        else:
            if publishes_its_ca(admission.release):
                warn_unless_it_publishes_a_new_ca(rotation, findings)
            rotation.rotate_ca()

        admission.mutate(examples.pod("plain"))
        assert own or not rotation.restarts(), f"these pods restarted: {rotation.restarts()}"


def test_bad_pairs_under_load(rotations: list[Rotation], admission: Admission, findings: Findings) -> None:
    """A rotation MUST miss no pod, and the last good pair MUST outlast a half-written and a mismatched one."""
    for rotation in rotations:
        own = SelfManaged.find(admission, rotation, findings)

        with steady_load(admission, findings):
            if own:
                own.outlast_bad_pairs()
            else:
                rotation.rotate_through_bad_pairs()

        assert own or not rotation.restarts(), f"these pods restarted: {rotation.restarts()}"
