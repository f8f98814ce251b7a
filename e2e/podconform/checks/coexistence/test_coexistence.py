from collections.abc import Iterator

import pytest

from podconform import Admission, Environment, Examples, Findings, Sandbox, describe
from podconform.checks.coexistence.neighbour import SCHEDULER, Action, Neighbour, Position, asking_for
from podconform.checks.coexistence.reinvocation import (
    changes_on_reinvocation,
    changes_when_sent_again,
    what_late_containers_lack,
)


@pytest.fixture(scope="module")
def neighbour(started_environment: Environment) -> Iterator[Neighbour]:
    home = Sandbox(started_environment.api, started_environment.run_id)
    try:
        yield Neighbour(started_environment, home)
    finally:
        home.clear()


def test_earlier_sidecar_stays(neighbour: Neighbour, admission: Admission, examples: Examples) -> None:
    """A pod MUST keep the sidecar that an earlier webhook injected, and still be mutated."""
    neighbour.join(admission, Position.BEFORE)

    for result in admission.mutate(asking_for(Action.SIDECAR, examples.pod("plain"))):
        neighbour.expect_kept(result, Action.SIDECAR)


def test_later_sidecar_stays(neighbour: Neighbour, admission: Admission, examples: Examples) -> None:
    """A pod MUST keep the sidecar that a later webhook injected, and still be mutated."""
    neighbour.join(admission, Position.AFTER)

    for result in admission.mutate(asking_for(Action.SIDECAR, examples.pod("plain"))):
        neighbour.expect_kept(result, Action.SIDECAR)


def test_earlier_scheduler_wins(neighbour: Neighbour, admission: Admission, examples: Examples) -> None:
    """A pod MUST keep the scheduler and the annotation that an earlier webhook gave it."""
    neighbour.join(admission, Position.BEFORE)
    admission.mutate(examples.pod("plain"))

    for result in neighbour.submit(admission, asking_for(Action.SCHEDULER, examples.pod("plain"))):
        chosen = result.stored["spec"]["schedulerName"]
        assert chosen == SCHEDULER, f"{admission.webhook} replaced the scheduler {SCHEDULER} with {chosen}"
        neighbour.expect_kept(result, Action.SCHEDULER)


def test_later_scheduler_wins(neighbour: Neighbour, admission: Admission, examples: Examples) -> None:
    """A pod MUST keep the scheduler and the annotation that a later webhook gave it."""
    neighbour.join(admission, Position.AFTER)
    admission.mutate(examples.pod("plain"))

    for result in neighbour.submit(admission, asking_for(Action.SCHEDULER, examples.pod("plain"))):
        chosen = result.stored["spec"]["schedulerName"]
        assert chosen == SCHEDULER, f"{admission.webhook} replaced the scheduler {SCHEDULER} with {chosen}"
        neighbour.expect_kept(result, Action.SCHEDULER)


def test_reinvocation_changes_nothing(neighbour: Neighbour, admission: Admission, examples: Examples) -> None:
    """Called again because a later webhook changed the pod, the webhook MUST change nothing more."""
    neighbour.join(admission, Position.AFTER)

    changes = changes_on_reinvocation(admission, examples.pod("plain"))

    assert not changes, "\n".join([f"{admission.webhook} changed the pod again when reinvoked:", *describe(changes)])


def test_later_containers_are_treated_alike(
    neighbour: Neighbour, admission: Admission, examples: Examples, findings: Findings
) -> None:
    """When reinvoked, the webhook SHOULD give a container that a later webhook added what it gives a pod's own."""
    neighbour.join(admission, Position.AFTER)

    if missing := what_late_containers_lack(admission, examples.pod("plain")):
        heading = f"A container that a later webhook adds lacks what {admission.webhook} gives it if the pod has it:"
        findings.warn("\n".join([heading, *describe(missing)]))


def test_own_output_is_left_alone(admission: Admission, examples: Examples) -> None:
    """A pod that the webhook has mutated MUST be admitted with no further change when it is sent again."""
    changes = changes_when_sent_again(admission, examples.pod("plain"))

    assert not changes, "\n".join([f"{admission.webhook} changed its own output:", *describe(changes)])
