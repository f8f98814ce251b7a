from contextlib import nullcontext
from unittest.mock import Mock, call

import pytest

from podconform.common.errors import CannotTell
from podconform.deploy.sandbox import Sandbox, create_manifests
from podconform.kube.api import Api, ApiError


def test_pods_are_deleted_one_by_one_so_that_no_request_outlasts_a_slow_api_server():
    pods = [{"metadata": {"name": name}} for name in ("one", "two")]
    api = Mock(spec=Api, list=Mock(return_value=pods))
    sandbox = Sandbox(api, "run")

    sandbox.delete_pods()

    api.list.assert_called_once_with("Pod", sandbox.namespace)
    assert api.delete.call_args_list == [call(pod, grace_seconds=0) for pod in reversed(pods)]


@pytest.mark.parametrize(
    ("answer", "is_refused"), [(None, False), (ApiError(404, ""), False), (ApiError(422, ""), True)]
)
def test_a_manifests_status_is_written_or_refused_and_never_dropped(answer, is_refused):
    created = {"apiVersion": "example.com/v1", "kind": "Injection", "metadata": {"name": "a"}}
    api = Mock(
        spec=Api, create=Mock(return_value=created), is_namespaced=lambda _: True, patch=Mock(side_effect=answer)
    )

    with pytest.raises(CannotTell, match="Injection a") if is_refused else nullcontext():
        create_manifests([created, created | {"status": {"ready": True}}], Sandbox(api, "run"), namespaced=True)

    api.patch.assert_called_once_with(created, {"status": {"ready": True}}, subresource="status")
