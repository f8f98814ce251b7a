import pytest

from podconform.target.model import Chart
from podconform.tools.helm import Helm

PULLED = f"Pulled: registry.example/charts/hook:1.0.0\nDigest: sha256:{'0' * 64}\n"
MANIFEST = "---\n# Source: hook/a.yaml\nkind: ConfigMap\ndata:\n  note: |\n    Pulled: by hand\n"
OBJECTS = [{"kind": "ConfigMap", "data": {"note": "Pulled: by hand\n"}}]


@pytest.mark.parametrize(
    ("printed", "objects"),
    [
        (MANIFEST, OBJECTS),
        (PULLED + MANIFEST, OBJECTS),
        (PULLED + "hook:1.0.0_a contains an underscore.\n\nMore of that: in prose\n" + MANIFEST, OBJECTS),
        (PULLED + "\n", []),
    ],
)
def test_what_helm_says_of_a_pull_is_no_object(tmp_path, monkeypatch, printed, objects):
    (tmp_path / "helm").write_text(f"#!/bin/sh\ncat <<'END'\n{printed}END\n")
    (tmp_path / "helm").chmod(0o755)
    monkeypatch.setenv("PODCONFORM_HELM", str(tmp_path / "helm"))

    assert Helm(tmp_path / "none").template("a", "b", Chart("oci://registry.example/charts/hook", {})) == objects
