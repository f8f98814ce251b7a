"""What the API server derives from an owned change is no damage, and nothing else passes for it."""

import pytest

from podconform.pods.diff import diff_pods
from podconform.pods.ownership import unowned

APPARMOR = "container.apparmor.security.beta.kubernetes.io/"
ADDS = "/spec/containers/-"
LIMITS = "/spec/containers/*/resources/limits"
POD_PROFILE = "/spec/securityContext/appArmorProfile"
NOTES = "/metadata/annotations"
DEFAULT = {"appArmorProfile": {"type": "RuntimeDefault"}}
LOCAL = {"appArmorProfile": {"type": "Localhost", "localhostProfile": "strict"}}
CPU = {"limits": {"cpu": "1"}}
SIDECARS = [{"name": name, "resources": {"requests": {"memory": "32Mi"}}} for name in ("a", "b")]


def pod(app=None, added=(), profiles=None, **spec):
    annotations = {APPARMOR + name: text for name, text in (profiles or {}).items()}
    containers = [*added, {"name": "app", **(app or {})}]
    return {"metadata": {"annotations": annotations}, "spec": {"containers": containers, **spec}}


def sized(limit, request):
    return {"resources": {"limits": {"cpu": limit}, "requests": {"cpu": request}}}


def port(**more):
    return {"ports": [{"containerPort": 80, **more}]}


DERIVED = [
    (ADDS, pod(), pod(added=SIDECARS, profiles={"a": "localhost/strict"})),
    (POD_PROFILE, pod(), pod(profiles={"app": "runtime/default"}, securityContext=DEFAULT)),
    (
        POD_PROFILE,
        pod(profiles={"app": "runtime/default"}, securityContext=DEFAULT),
        pod(profiles={"app": "localhost/strict"}, securityContext=LOCAL),
    ),
    (NOTES, pod(), pod({"securityContext": LOCAL}, profiles={"app": "localhost/strict"})),
    (LIMITS, pod(), pod(sized("1", "1000m"))),
    ("/spec/resources/limits", pod(), pod(**sized("1", "1"))),
    ("/spec/hostNetwork", pod(port()), pod(port(hostPort=80), hostNetwork=True)),
    (ADDS, pod(resources=CPU), pod(added=SIDECARS, resources=CPU | {"requests": {"memory": "64Mi"}})),
    (
        ADDS,
        pod(resources={"requests": {"memory": "1Gi"}}),
        pod(added=SIDECARS, resources={"requests": {"memory": "1088Mi"}}),
    ),
]
DAMAGED = [
    (
        ADDS,
        pod(resources={"requests": {"memory": "1Gi"}}),
        pod(added=SIDECARS, resources={"requests": {"memory": "2Gi"}}),
    ),
    (
        ADDS,
        pod(resources={"requests": {"memory": "1Gi"}}),
        pod(added=SIDECARS, resources={"requests": {"memory": "64Mi"}}),
    ),
    (ADDS, pod(), pod(added=SIDECARS, profiles={"app": "unconfined"})),
    (ADDS, pod(profiles={"a": "unconfined"}), pod(added=SIDECARS)),
    (ADDS, pod(), pod({"resources": {"requests": {"memory": "32Mi"}}}, added=SIDECARS)),
    (ADDS, pod(resources=CPU), pod(added=SIDECARS, resources=CPU | {"requests": {"memory": "1Gi"}})),
    (POD_PROFILE, pod(), pod(profiles={"app": "unconfined"}, securityContext=DEFAULT)),
    (NOTES, pod(), pod({"securityContext": DEFAULT}, profiles={"app": "localhost/strict"})),
    (NOTES, pod(), pod({"securityContext": LOCAL | {"privileged": True}}, profiles={"app": "localhost/strict"})),
    (LIMITS, pod(), pod(sized("2", "1"))),
    (LIMITS, pod(sized("1", "1")), pod(sized("2", "2"))),
    ("/spec/hostNetwork", pod(port()), pod(port(hostPort=80))),
]


@pytest.mark.parametrize(("pointer", "control", "stored"), DERIVED)
def test_a_derived_value_is_owned_with_its_cause(pointer, control, stored):
    changes = diff_pods(control, stored)
    assert unowned(changes, [pointer]) == []
    assert unowned(changes, ["/spec/schedulerName"]) == changes


@pytest.mark.parametrize(("pointer", "control", "stored"), DAMAGED)
def test_what_only_resembles_one_is_damage(pointer, control, stored):
    assert unowned(diff_pods(control, stored), [pointer])
