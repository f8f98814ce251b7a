from podconform.common.errors import Inconclusive
from podconform.common.objects import Json
from podconform.engine.admission import Admission
from podconform.engine.repetition import Repetition
from podconform.engine.result import Findings
from podconform.engine.trials import Trials


def test_same_pod_again(admission: Admission, findings: Findings) -> None:
    """A pod that is sent again MUST get the same answer, apart from random names and times, and SHOULD in order."""
    repetition = Repetition(admission.sender.control, admission.sender.admit)

    repetition.again(_triggers(admission, findings))

    _conclude(repetition, findings)


def test_after_other_pods(admission: Admission, findings: Findings) -> None:
    """A pod MUST get the same answer after other pods as before them, with nothing of theirs in it."""
    repetition = Repetition(admission.sender.control, admission.sender.admit)
    elsewhere = admission.environment.new_sandbox().namespace

    repetition.after_others(_triggers(admission, findings), admission.untouched_pods(), elsewhere)

    _conclude(repetition, findings)


def test_beside_other_pods(admission: Admission, findings: Findings) -> None:
    """Pods that are sent at the same time MUST each get the answer that they get alone."""
    repetition = Repetition(admission.sender.control, admission.sender.admit)

    repetition.beside_others(_triggers(admission, findings), admission.untouched_pods())

    _conclude(repetition, findings)


def _triggers(admission: Admission, findings: Findings) -> list[Json]:
    return [result.sent for result in Trials(admission, findings).bases]


def _conclude(repetition: Repetition, findings: Findings) -> None:
    findings.warnings += repetition.warnings.values()
    findings.note(repetition.note)
    assert not repetition.failure, repetition.failure
    if not repetition.compared:
        raise Inconclusive("every pod was refused, so no two answers could be compared")
