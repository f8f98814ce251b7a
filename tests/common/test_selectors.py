import pytest

from podconform.common.selectors import labels_meeting, matches


def on_a(operator, *values):
    return {"key": "a", "operator": operator, "values": list(values)}


@pytest.mark.parametrize(
    "expressions",
    [
        [on_a("Exists"), on_a("NotIn", "true")],
        [on_a("In", "x", "y"), on_a("NotIn", "x")],
        [on_a("In", "x", "y"), on_a("In", "y", "z")],
        [on_a("DoesNotExist")],
    ],
)
def test_the_labels_found_meet_the_selector(expressions):
    selector = {"matchLabels": {"b": "c"}, "matchExpressions": expressions}

    assert matches(selector, labels_meeting(selector))
