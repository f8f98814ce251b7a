"""How long kube-scheduler and the extender wait, and how soon a pending pod is tried again."""

import pytest
import yaml

from support.chart import Refused, render

pytestmark = pytest.mark.slow


def timeouts(extender, scheduler):
    return {"extender": {"timeoutSeconds": extender}, "scheduler": {"extenderTimeoutSeconds": scheduler}}


@pytest.mark.parametrize(
    ("values", "flag", "waits"),
    [(timeouts(7.5, 10), "--timeout=7.5", "10s"), (timeouts(None, None), "--timeout=2.5", "3s")],
)
def test_timeouts_reach_both_programs(values, flag, waits):
    manifest = render(values)
    (extender,) = yaml.safe_load(manifest.one("ConfigMap")["data"]["scheduler-config.yaml"])["extenders"]

    assert flag in manifest.container("linstor-scheduler-extender")["args"]
    assert extender["httpTimeout"] == waits


def test_the_scheduler_must_wait_longer_than_the_extender():
    with pytest.raises(Refused, match=r"extenderTimeoutSeconds \(3\) must be more than extender.timeoutSeconds \(3\)"):
        render(timeouts(3, 3))


@pytest.mark.parametrize(("release", "passed"), [("v1.34.3-eks-1", True), ("v1.37.2", True), ("v1.38.0", False)])
def test_the_deprecated_retry_flag_goes_only_to_releases_known_to_have_it(release, passed):
    manifest = render({"scheduler": {"image": {"compatibleKubernetesRelease": release}}})

    assert ("--pod-max-in-unschedulable-pods-duration=1s" in manifest.container("kube-scheduler")["args"]) == passed
