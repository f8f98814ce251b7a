"""Names and selectors: valid, apart between releases, and able to follow the older layouts."""

import re

import pytest

from podconform.common.objects import dig, labels_of, name_of
from podconform.common.selectors import matches, pod_selector_of
from support.chart import HELMS, LAYOUTS, LEGACY, admission, render

pytestmark = pytest.mark.slow
EVERYTHING = admission() | {"autoscaling": {"enabled": True}}
LONG = "r" * 52


def identities(manifest):
    return {(obj["kind"], dig(obj, "metadata", "namespace"), name_of(obj)) for obj in manifest}


def selected_workloads(manifest):
    """For each object with a selector, the Deployments whose pods it selects."""
    pods = {name_of(obj): labels_of(obj["spec"]["template"]) for obj in manifest if obj["kind"] == "Deployment"}
    return {
        (obj["kind"], name_of(obj)): [name for name, labels in pods.items() if matches(selector, labels)]
        for obj in manifest
        if (selector := pod_selector_of(obj))
    }


def test_names_are_upstreams():
    manifest = render(admission(createTLS="helm"))

    assert name_of(manifest.one("Deployment", "scheduler")) == "a-linstor-scheduler"
    assert name_of(manifest.one("Service")) == "a-linstor-scheduler-admission"
    assert name_of(manifest.one("Secret")) == "a-linstor-scheduler-admission-tls"
    assert manifest.webhook["name"] == "linstor-scheduler-admission.linbit.com"
    assert "-scheduler=a-linstor-scheduler" in manifest.container("linstor-scheduler-admission")["args"]


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("y", {}),
        ("123", {}),
        ("1.5", {}),
        (LONG, {}),
        ("null", {"nameOverride": "no", "fullnameOverride": "y"}),
        ("a", {"nameOverride": "n" * 70, "fullnameOverride": "123"}),
    ],
)
def test_odd_names_render_valid_objects(name, overrides):
    manifest = render(EVERYTHING | overrides, name=name, namespace="456")

    for obj in manifest:
        assert re.fullmatch(r"[a-z0-9][-.a-z0-9]*", name_of(obj))
        assert dig(obj, "metadata", "namespace") in (None, "456", "kube-system")
        assert labels_of(obj)["app.kubernetes.io/instance"] == name
        assert all(len(value) <= 63 for value in labels_of(obj).values())
    assert re.fullmatch(r"[a-z][-a-z0-9]{0,62}", name_of(manifest.one("Service")))
    assert manifest.webhook["clientConfig"]["service"]["name"] == name_of(manifest.one("Service"))
    assert all(len(obj["spec"]["commonName"]) <= 64 for obj in manifest.all("Certificate"))
    assert all(len(workloads) == 1 for workloads in selected_workloads(manifest).values())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"name": "a"}, {"name": "b"}),
        ({"name": LONG + "a"}, {"name": LONG + "b"}),
        ({"name": "a.b"}, {"name": "a-b"}),
        ({"namespace": "one"}, {"namespace": "two"}),
    ],
)
def test_two_releases_share_no_object(first, second):
    assert not identities(render(EVERYTHING, **first)) & identities(render(EVERYTHING, **second))


def test_every_selector_finds_only_its_own_pods():
    manifest = render(EVERYTHING)
    selected = selected_workloads(manifest + render(EVERYTHING, name="b"))

    for component, kinds in {"scheduler": [], "admission": ["Service"]}.items():
        own = name_of(manifest.one("Deployment", component))
        for kind in ["Deployment", "PodDisruptionBudget", *kinds]:
            assert selected[kind, name_of(manifest.one(kind, component))] == [own]
    assert manifest.one("HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]["name"] == "a-linstor-scheduler"


def test_the_overlapping_fixture_overlaps():
    selected = selected_workloads(render(admission(), chart=LEGACY / "overlapping-selectors"))

    assert len(selected["PodDisruptionBudget", "a-linstor-scheduler"]) == 2


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_deployment_changes_its_selector(layout):
    def selectors(manifest):
        return {name_of(obj): obj["spec"]["selector"] for obj in manifest.all("Deployment")}

    old, new = selectors(render(admission(), chart=LEGACY / layout)), selectors(render(admission()))

    assert "a-linstor-scheduler" in old.keys() & new.keys()
    assert all(old[name] == new[name] for name in old.keys() & new.keys())


def test_the_legacy_charts_differ_only_in_layout():
    for path in ["values.yaml", "templates/_shared.tpl", "templates/scheduler.yaml", "templates/admission.yaml"]:
        assert len({(LEGACY / layout / path).read_text() for layout in LAYOUTS}) == 1, path


def test_both_helms_render_the_same():
    first, second = (render(EVERYTHING, "--kube-version=1.34.3", helm=helm) for helm in HELMS)

    assert sorted(map(str, first)) == sorted(map(str, second))
