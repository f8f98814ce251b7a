"""The rule that no failed call hides behind a check's pass, on a made-up page of metrics."""

from collections import Counter
from types import SimpleNamespace

import pytest

from podconform.common.errors import Unsupported
from podconform.common.mutators import Mutator
from podconform.deploy.ledger import Ledger
from podconform.plugin.proof import _every_call_counted

PREFIX, OF_IT = "apiserver_admission_webhook_", 'name="it",operation="CREATE",type="admit"'


def rejected(code, why):
    counted = f'{PREFIX}request_total{{code="{code}",rejected="true",{OF_IT}}}'
    return [counted, f'{PREFIX}rejection_count{{error_type="{why}",rejection_code="{code}",{OF_IT}}}']


LINES = {
    "answered": [f'{PREFIX}request_total{{code="200",rejected="false",{OF_IT}}}'],
    "failed open": [f'{PREFIX}request_total{{code="503",rejected="false",{OF_IT}}}'],
    "HTTP 403": rejected(403, "calling_webhook_error"),
    "denied": rejected(403, "no_error"),
    "crashed": rejected(500, "no_error"),
}


def check(*calls, disturbs=False, denies=(), ending=None):
    page, ledger = Counter(), Ledger(denies)
    ledger.mutators["it"] = Mutator("it")

    def request(*_, **__):
        return SimpleNamespace(body="\n".join(f"{line} {count}" for line, count in page.items()).encode())

    subject = SimpleNamespace(disturbances=0, was_awaited=True)
    with _every_call_counted(SimpleNamespace(api=SimpleNamespace(request=request), ledger=ledger), subject):
        page.update(line for call in calls for line in LINES[call])
        subject.disturbances += disturbs
        if ending:
            raise ending
    return ledger.mutators["it"]


def test_calls_are_counted_by_what_came_of_them():
    assert check("answered", "denied", "answered") == Mutator("it", answered=2, denied=1)


@pytest.mark.parametrize("call", ["failed open", "HTTP 403", "crashed"])
@pytest.mark.parametrize("ending", [None, Unsupported()])
def test_a_failed_call_fails_the_check_that_overlooked_it(call, ending):
    with pytest.raises(AssertionError, match="1 to it"):
        check("answered", call, "answered", ending=ending)


def test_a_check_may_provoke_a_failed_call_and_a_target_may_declare_a_denial():
    assert check("failed open", disturbs=True).failed == 0
    assert check("crashed", denies=["words"]).denied == 1
