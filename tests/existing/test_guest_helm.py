import sys
from unittest.mock import Mock

import pytest

from podconform.deploy.guest_helm import GuestHelm, await_definition
from podconform.kube.api import Api, ApiError
from podconform.tools.helm import objects_in
from podconform_fixtures.faults.cases import TARGETS


def definition(*versions):
    spec = {"group": "example.com", "names": {"kind": "Widget"}, "versions": list(versions)}
    return {"metadata": {"name": "widgets.example.com"}, "spec": spec}


def api_answering(*answers):
    api = Mock(spec=Api)
    api.path.side_effect = answers
    return api


def test_a_definition_is_awaited_until_discovery_has_each_served_version():
    api = api_answering(ApiError(404, "404 page not found"), "/found", "/found")
    versions = [{"name": "v1", "served": True}, {"name": "v0", "served": False}, {"name": "v2", "served": True}]

    await_definition(api, definition(*versions))

    asked = [call.args[0] for call in api.path.call_args_list]
    assert asked == ["example.com/v1/Widget", "example.com/v1/Widget", "example.com/v2/Widget"]


def test_a_refusal_of_discovery_is_not_waited_out():
    api = api_answering(ApiError(403, "forbidden"), "/found")

    with pytest.raises(ApiError, match="forbidden"):
        await_definition(api, definition({"name": "v1", "served": True}))


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3", "4"])
def test_the_post_renderer_runs_from_a_path_with_a_space(version, tmp_path, monkeypatch):
    (tmp_path / "a venv").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "a venv/bin/python"))
    monkeypatch.setenv("PODCONFORM_HELM_VERSION", version)
    helm = GuestHelm(Mock(kubeconfig=tmp_path / "none"), "0a1b2c3d", {})

    manifest = helm._run("template", str(TARGETS / "sidecar-injector/chart"), *helm._post_renderer(tmp_path))

    [webhook] = [hook for obj in objects_in(manifest) for hook in obj.get("webhooks", [])]
    assert "0a1b2c3d" in webhook["matchConditions"][0]["expression"]
