from unittest.mock import Mock

import pytest

from podconform.cluster.api import Api, ApiError
from podconform.harness.sandbox import Sandbox


def sandbox_answering(*answers):
    api = Mock(spec=Api)
    api.request.side_effect = answers
    return Sandbox(api, "run")


def test_deleting_pods_goes_on_after_the_api_server_gives_up():
    sandbox = sandbox_answering(ApiError(504, "Timeout"), ApiError(504, "Timeout"), None)

    sandbox.delete_pods()

    assert sandbox.api.request.call_count == 3


def test_a_refusal_to_delete_pods_is_not_retried():
    sandbox = sandbox_answering(ApiError(403, "forbidden"), None)

    with pytest.raises(ApiError, match="forbidden"):
        sandbox.delete_pods()
