from podconform import Admission, Findings, Inconclusive, Json
from podconform.engine.repetition import Repetition


def test_same_pod_again(admission: Admission, findings: Findings) -> None:
    """A pod that is sent again MUST get the same answer, apart from random names and times, and SHOULD in order."""
    repetition = Repetition(admission.sender)

    repetition.again(triggers := _triggers(admission))

    if admission.environment.is_disposable:  # as a StatefulSet's pod is deleted, and made again under its name
        made = admission.trial((("a real pod", pod) for pod in triggers for _ in range(2)), dry_run=False).admitted
        skipped = [result for _, result in made if not result.changes]
        assert not skipped, f"{admission.webhook} skips a pod that is made again under its name"
    _conclude(repetition, findings)


def test_after_other_pods(admission: Admission, findings: Findings) -> None:
    """A pod MUST get the same answer after other pods as before them, with nothing of theirs in it."""
    repetition = Repetition(admission.sender)
    elsewhere = admission.environment.new_sandbox().namespace

    repetition.after_others(_triggers(admission), admission.untouched_pods(), elsewhere)

    _conclude(repetition, findings)


def test_beside_other_pods(admission: Admission, findings: Findings) -> None:
    """Pods that are sent at the same time MUST each get the answer that they get alone."""
    repetition = Repetition(admission.sender)

    repetition.beside_others(_triggers(admission), admission.untouched_pods())

    _conclude(repetition, findings)


def _triggers(admission: Admission) -> list[Json]:
    return [result.sent for result in admission.triggered()]


def _conclude(repetition: Repetition, findings: Findings) -> None:
    failure = repetition.judge(findings)
    assert not failure, failure
    if not repetition.compared:
        raise Inconclusive("every pod was refused, so no two answers could be compared")
