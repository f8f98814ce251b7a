from types import SimpleNamespace

import pytest

from podconform.common.selectors import matches, pod_selector_of
from podconform.common.waiting import TimedOut, consistently, eventually, expect
from podconform.kube.calls import Calls, count_calls

METRICS = """\
# TYPE apiserver_admission_webhook_request_total counter
apiserver_admission_webhook_request_total{code="200",name="ours",operation="CREATE",rejected="false",type="admit"} 7
apiserver_admission_webhook_request_total{code="503",name="ours",operation="CREATE",rejected="false",type="admit"} 2
apiserver_admission_webhook_request_total{code="400",name="ours",operation="CREATE",rejected="true",type="admit"} 1
apiserver_admission_webhook_request_total{code="200",name="ours",operation="UPDATE",rejected="false",type="admit"} 50
apiserver_admission_webhook_request_total{code="200",name="ours",operation="CREATE",rejected="false",type="validating"} 50
apiserver_admission_webhook_request_total{code="200",name="ours.too",operation="CREATE",rejected="false",type="admit"} 50
apiserver_admission_webhook_fail_open_count{name="ours",type="admit"} 2
"""  # noqa: E501


def test_only_this_webhooks_creations_count_and_only_a_200_is_an_answer():
    runs = 'apiserver_mutating_admission_policy_check_total{error_type="%s",policy="ours",policy_binding="%s"} %d\n'
    page = METRICS + runs % ("no_error", "a", 3) + runs % ("no_error", "b", 2) + runs % ("invalid_error", "a", 1)
    api = SimpleNamespace(request=lambda *_, **__: SimpleNamespace(body=page.encode()))

    assert count_calls(api, ["ours"]) == Calls(made=10, answered=7, failed_open=2)
    assert count_calls(api, ["never-called"]) == Calls()
    assert count_calls(api, ["policy/ours"]) == Calls(made=6, answered=5)
    assert count_calls(api, ["policy/ours"], ignored=["policy/ours"]) == Calls(made=6, answered=5, failed_open=1)


def test_a_time_out_shows_the_last_mismatch():
    with pytest.raises(TimedOut, match=r"for a pod: it is Pending$"):
        eventually("a pod", lambda: expect(False, "it is Pending"), timeout=0.05)


def test_convergence_needs_successes_in_a_row():
    answers = [True, False, True, True, True, "unused"]

    eventually("three", lambda: expect(answers.pop(0), "no"), in_a_row=3)

    assert answers == ["unused"]


@pytest.mark.parametrize("nothing", [False, 0, [], ""])
def test_a_false_result_is_a_mismatch(nothing):
    with pytest.raises(TimedOut, match="for a pod: it gave"):
        eventually("a pod", lambda: nothing, timeout=0.01)
    with pytest.raises(AssertionError, match="it gave"):
        consistently(iter([None, nothing]).__next__, seconds=60)

    assert eventually("two", iter(["a", nothing, "b", "c"]).__next__, in_a_row=2) == "c"


def test_an_unexpected_error_is_not_retried():
    with pytest.raises(ZeroDivisionError):
        eventually("a bug", lambda: 1 / 0)


@pytest.mark.parametrize(
    ("operator", "expected"),
    [("In", [True, False, False]), ("NotIn", [False, True, True]), ("Exists", [True, True, False])],
)
def test_selector_expressions(operator, expected):
    selector = {"matchExpressions": [{"key": "app", "operator": operator, "values": ["a"]}]}

    assert [matches(selector, labels) for labels in ({"app": "a"}, {"app": "b"}, {})] == expected


def test_an_empty_selector_is_every_pod_for_a_budget_and_none_for_a_service():
    assert matches(pod_selector_of({"kind": "PodDisruptionBudget", "spec": {"selector": {}}}), {"any": "pod"})
    assert pod_selector_of({"kind": "Service", "spec": {"selector": {}}}) is None
