import pytest

from podconform.common.errors import NotRunCause
from podconform.reporting.report import CheckResult, Outcome
from podconform_fixtures.faults.cases import Case
from podconform_fixtures.faults.judging import judge


def result(outcome, name="g/a", **more):
    return CheckResult(name, name.split("/")[0], Outcome(outcome), **more)


def is_good(results, **keys):
    return all(finding.good for finding in judge(Case("fault", "g", "summary", **keys), results))


CAUGHT = result("failed", message="it lost the image")
NO_SETUP = result("not-run", "g/b", cause=NotRunCause.SETUP_FAILED)


@pytest.mark.parametrize(
    ("results", "good"),
    [
        ([CAUGHT], True),
        ([CAUGHT, result("failed", "g/b")], True),
        ([result("failed", message="a time-out")], False),
        ([result("failed", "g/b", message="it lost the image")], False),
        ([result("passed", warnings=["it lost the image"])], False),
        ([result("unsupported", message="it lost the image")], False),
        ([result("not-run", message="it lost the image", cause=NotRunCause.SETUP_FAILED)], False),
    ],
)
def test_only_the_named_check_failing_with_the_named_words_is_a_catch(results, good):
    assert is_good(results, fails={"g/a": "lost the image"}) == good


@pytest.mark.parametrize(
    ("results", "good"),
    [
        ([result("passed", warnings=["other", "too slow"])], True),
        ([result("passed", warnings=["other"])], False),
        ([result("failed", warnings=["too slow"])], False),
    ],
)
def test_advice_must_warn_and_not_fail(results, good):
    assert is_good(results, warns={"g/a": "slow"}) == good


@pytest.mark.parametrize(
    ("other", "good"),
    [
        (result("passed", "g/static"), True),
        (result("unsupported", "g/b"), True),
        (result("passed", "g/b"), False),
        (NO_SETUP, False),
    ],
)
def test_a_dead_webhook_may_pass_only_what_is_listed(other, good):
    assert is_good([CAUGHT, other], fails={"g/a": "lost"}, may_pass=["g/static"]) == good


@pytest.mark.parametrize(
    ("results", "good"),
    [
        ([result("passed"), result("not-run", "g/b", cause=NotRunCause.NEEDS_KUBELET)], True),
        ([result("passed"), result("failed", "g/b")], False),
        ([result("passed"), NO_SETUP], False),
        ([result("unsupported")], False),
    ],
)
def test_a_correct_target_must_pass_something_and_fail_nothing(results, good):
    assert is_good(results, correct_in=["g"]) == good


def test_a_fixed_twin_must_draw_no_warning():
    warned = [result("passed", warnings=["too slow"])]

    assert is_good(warned, correct_in=["g"])
    assert not is_good(warned, correct_in=["g"], no_warnings=True)
    assert is_good([result("passed")], correct_in=["g"], no_warnings=True)
