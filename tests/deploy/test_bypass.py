from types import SimpleNamespace

import pytest

from podconform.common import waiting
from podconform.common.errors import Inconclusive
from podconform.common.objects import is_written_by_a_program
from podconform.deploy.bypass import Bypass, condition_for
from podconform.deploy.subject import Registered
from podconform.kube.api import ApiError
from podconform.kube.calls import Calls


def cluster(*, keeps_it=True, refuses=False, manager="operator"):
    """Its API server follows a repair one request late."""
    state = SimpleNamespace(conditions=[condition_for("a")], in_force=True, calls=0)

    def repair(*_, **__):
        state.conditions = [condition_for("a")] if keeps_it else []

    def send():
        bypassed, state.in_force = state.in_force, bool(state.conditions)
        state.calls += not bypassed
        if refuses and not bypassed:
            raise ApiError(400, "denied the request")
        return {"mutated": not bypassed}

    def configurations(_kind):
        rules = [{"operations": ["CREATE"], "apiGroups": [""], "resources": ["pods"]}]
        metadata = {"name": "a", "managedFields": [{"manager": manager, "fieldsV1": {"f:webhooks": {}}}]}
        return [
            {"metadata": metadata, "webhooks": [{"name": "a", "rules": rules, "matchConditions": state.conditions}]}
        ]

    subject = Registered(SimpleNamespace(list=configurations, patch=repair))
    subject.policies = list
    bypass = Bypass(subject)
    bypass.count = lambda: Calls(made=state.calls)
    assert bypass.shown(send) == {"mutated": False}
    state.conditions, state.in_force = [], False
    return lambda: bypass.shown(send)


@pytest.mark.parametrize("refuses", [False, True])
@pytest.mark.parametrize("manager", ["operator", "helm"])
def test_a_control_that_reached_the_webhook_is_sent_again(refuses, manager):
    assert cluster(refuses=refuses, manager=manager)() == {"mutated": False}


def test_a_condition_that_never_stays_is_inconclusive(monkeypatch):
    monkeypatch.setattr(waiting, "_scale", 0.005)

    with pytest.raises(Inconclusive, match="keeps losing"):
        cluster(keeps_it=False)()


@pytest.mark.parametrize(
    ("manager", "field", "expected"),
    [
        ("manager", "tls.key", True),
        ("manager", "tls", False),
        ("helm", "tls.key", False),
        ("kubectl-client-side-apply", "tls.key", False),
        ("cert-manager-certificates-issuing", "tls.key", False),
        ("kube-webhook-certgen", "tls.key", False),
    ],
)
def test_installers_and_certificate_tools_are_not_the_webhook(manager, field, expected):
    secret = {"metadata": {"managedFields": [{"manager": manager, "fieldsV1": {"f:data": {"f:tls.key": {}}}}]}}

    assert is_written_by_a_program(secret, field) == expected
