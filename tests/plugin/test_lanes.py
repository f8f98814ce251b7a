from argparse import Namespace

import pytest

from podconform.commands import run
from podconform.plugin.plan import make_plan

CORE = "image-volumes or native-sidecars or linstor-scheduling or cert-rotation or selector-isolation"
INJECTOR = "package:podconform_fixtures/targets/sidecar-injector/target.yaml"
pytestmark = pytest.mark.linux("lanes are for the embedded provider")


@pytest.mark.parametrize(
    ("given", "own_network", "lanes"),
    [
        ({}, True, 4),
        ({"target": INJECTOR}, True, 3),
        ({"k": CORE}, True, 2),
        ({"k": "image-volumes or upgrade"}, True, 1),
        ({"keep": True}, True, 1),
        ({"k8s": "1.33,1.34"}, True, 1),
        ({"provider": "kind"}, True, 1),
        ({}, False, 1),
    ],
)
def test_how_many_lanes_a_run_has(monkeypatch, given, own_network, lanes):
    monkeypatch.setattr(run, "pods_get_namespaces", lambda: own_network)
    options = Namespace(**{"provider": "embedded", "k": None} | given)

    assert run._lanes(options, make_plan(options)) == lanes
