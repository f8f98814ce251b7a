import json

import pytest

from podconform.checks.configuration.distributions import helm_against
from podconform.target.model import Chart
from support.chart import HELMS

CONFIG_MAPS = {"name": "configmaps", "kind": "ConfigMap", "namespaced": True, "verbs": ["get"]}
DISCOVERY = {
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/apis": {"kind": "APIGroupList", "groups": []},
    "/api/v1": {"kind": "APIResourceList", "groupVersion": "v1", "resources": [CONFIG_MAPS]},
}


@pytest.mark.parametrize("major", HELMS)
def test_a_chart_sees_the_version_with_its_suffix(major, tmp_path, monkeypatch):
    monkeypatch.setenv("PODCONFORM_HELM_VERSION", major)
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: a, version: 1.0.0}")
    (tmp_path / "templates/a.yaml").write_text(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  v: {{ .Capabilities.KubeVersion.Version }}"
    )

    with helm_against("v1.29.6-eks-db838b0", lambda path: json.dumps(DISCOVERY[path]).encode()) as helm:
        (rendered,) = helm.template("a", "b", Chart(tmp_path, {}), "--validate", "--disable-openapi-validation")

    assert rendered["data"] == {"v": "v1.29.6-eks-db838b0"}
