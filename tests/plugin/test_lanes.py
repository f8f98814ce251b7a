import pytest

from podconform.commands import run
from podconform.common.catalogue import catalogue, select
from podconform.plugin.plan import make_plan
from podconform.plugin.workers import assign_planes
from support.plans import run_options

CORE = "image-volumes or native-sidecars or linstor-scheduling or cert-rotation or selector-isolation"
INJECTOR = "package:podconform_fixtures/targets/sidecar-injector/target.yaml"
pytestmark = pytest.mark.linux("lanes are for the embedded provider")


@pytest.mark.parametrize(
    ("given", "own_network", "planes"),
    [
        ({}, True, 4),
        ({"target": INJECTOR}, True, 4),
        ({"k": CORE}, True, 2),
        ({"k": "image-volumes or upgrade"}, True, 1),
        ({"keep": True}, True, 1),
        ({"k8s": "1.33,1.34"}, True, 1),
        ({"provider": "kind"}, True, 1),
        ({}, False, 1),
    ],
)
def test_how_many_control_planes_a_run_has(monkeypatch, given, own_network, planes):
    monkeypatch.setattr(run, "pods_get_namespaces", lambda: own_network)
    options = run_options(**{"provider": "embedded", "k": None} | given)

    assert run._planes_per_version(options, make_plan(options)) == planes


def planes_of(expression, count):
    ids = select(expression, [check.id for check in catalogue()])
    return assign_planes(ids, make_plan(run_options(provider="embedded")).target, count)


@pytest.mark.parametrize(("expression", "count"), [("", 1), ("", 2), ("", 3), ("", 4), (CORE, 2)])
def test_no_control_plane_is_left_idle(expression, count):
    assert set(planes_of(expression, count).values()) == set(range(count))


@pytest.mark.parametrize("count", [2, 3, 4])
def test_the_two_longest_lanes_never_share_a_control_plane(count):
    planes = planes_of("", count)

    assert planes["availability/burst"] != planes["upgrade/from-earlier-charts"]


def test_a_users_own_checks_share_one_control_plane():
    target = make_plan(run_options(provider="embedded")).target

    planes = assign_planes(["mine/first", "upgrade/uninstall", "more-of-mine/second"], target, 4)

    assert planes["mine/first"] == planes["more-of-mine/second"] != planes["upgrade/uninstall"]
