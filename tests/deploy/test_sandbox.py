from unittest.mock import Mock, call

from podconform.deploy.sandbox import Sandbox
from podconform.kube.api import Api


def test_pods_are_deleted_one_by_one_so_that_no_request_outlasts_a_slow_api_server():
    pods = [{"metadata": {"name": name}} for name in ("one", "two")]
    api = Mock(spec=Api, list=Mock(return_value=pods))
    sandbox = Sandbox(api, "run")

    sandbox.delete_pods()

    api.list.assert_called_once_with("Pod", sandbox.namespace)
    assert api.delete.call_args_list == [call(pod, grace_seconds=0) for pod in reversed(pods)]
