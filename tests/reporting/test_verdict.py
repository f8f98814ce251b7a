import pytest

from podconform.common.mutators import Mutator
from podconform.reporting.verdict import exit_code, verdict
from support.reports import check, report, run

PASSED, FAILED, UNSUPPORTED = check(), check(outcome="failed"), check(outcome="unsupported")


def not_run(cause):
    return check(outcome="not-run", cause=cause)


CASES = {
    "all passed": ([run(PASSED, UNSUPPORTED)], "conformant", 0),
    "provider's gaps": ([run(PASSED, not_run("needs-kubelet"), not_run("provider"))], "conformant", 0),
    "deselected": ([run(PASSED, not_run("deselected"))], "incomplete", 0),
    "failed": ([run(PASSED), run(PASSED, FAILED)], "not-conformant", 1),
    "failed and deselected": ([run(FAILED, not_run("deselected"))], "not-conformant", 1),
    "failed beside an error": ([run(FAILED), run(error="no etcd")], "not-conformant", 1),
    "a call failed between checks": ([run(PASSED, mutators=[Mutator("it", 99, failed=1)])], "incomplete", 2),
    "a call failed in a check": ([run(FAILED, mutators=[Mutator("it", 99, failed=1)])], "not-conformant", 1),
    "no run": ([], "incomplete", 2),
    "no check": ([run()], "incomplete", 2),
    "all deselected": ([run(not_run("deselected"))], "incomplete", 2),
    "nothing passed on one version": ([run(PASSED), run(UNSUPPORTED)], "incomplete", 2),
    "error after passes": ([run(PASSED, error="the worker died")], "incomplete", 2),
    "set-up failed": ([run(PASSED, not_run("setup-failed"))], "incomplete", 2),
    "interrupted": ([run(PASSED, not_run("interrupted"), not_run("deselected"))], "incomplete", 2),
    "not run for no reason": ([run(PASSED, not_run(None))], "incomplete", 2),
}


@pytest.mark.parametrize(("runs", "word", "code"), CASES.values(), ids=CASES)
def test_verdict_and_exit_code(runs, word, code):
    assert (verdict(report(*runs)), exit_code(report(*runs))) == (word, code)
