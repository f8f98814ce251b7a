"""The commands of linstor-scheduler's manual, with real helm and kubectl. Docker is a stand-in, and no pod runs."""

import os
import subprocess

import pytest

from podconform.common.objects import name_of
from podconform.kube.api import kind_of
from podconform.tools.cache import tool
from podconform.tools.helm import objects_in
from support.chart import HELMS, LEGACY, Manifest, Release, admission
from support.docs import ROOT, shell_example
from support.live_chart import plane, release, report_ready

__all__ = ["plane", "release"]
pytestmark = pytest.mark.cluster
IMAGE = "registry.example/linstor-scheduler:0.2.0"


@pytest.fixture
def follow(tmp_path):
    def run(words, release, page="linstor-scheduler-migration"):
        example = shell_example(f"docs/{page}.md", words)
        script = example.replace("RELEASE", release.name).replace("NAMESPACE", release.namespace)
        script = script.replace("helm test", "helm get hooks")  # the test's pod would need a node
        (tmp_path / "helm").symlink_to(tool("helm", release.helm))
        (tmp_path / "kubectl").symlink_to(tool("kubectl"))
        variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "KUBECONFIG": str(release.kubeconfig)}
        variables |= {"HOME": str(tmp_path), "DOCKER": "echo docker"}
        done = subprocess.run(["sh", "-ec", script], cwd=ROOT, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def installed(release):
    return Manifest(objects_in(release.run("get", "manifest", release.name)))


def test_the_install_runs_the_image_that_it_pushed(plane, follow):
    release = Release("linstor-scheduler", "linstor-scheduler", kubeconfig=plane.layout.kubeconfig)

    output = follow("helm install", release, "linstor-scheduler")

    assert f"docker push {IMAGE}\n" in output
    for program in "extender", "admission":
        assert installed(release).container(f"linstor-scheduler-{program}")["image"] == IMAGE


@pytest.mark.parametrize("release", HELMS[1:], indirect=True)
def test_the_move_from_upstream_keeps_the_values(release, follow):
    old = release.upgrade(admission(createTLS="helm"), chart=LEGACY / "0.3.1")

    output = follow("helm upgrade", release)

    assert "helm.sh/hook: test" in output
    assert installed(release).container("linstor-scheduler-admission")["image"] == IMAGE
    assert installed(release).webhook["clientConfig"]["caBundle"] == old.webhook["clientConfig"]["caBundle"]


@pytest.mark.parametrize("release", HELMS[:1], indirect=True)
def test_giving_up_a_handover_removes_all_that_its_hooks_made_and_no_more(plane, release, follow):
    def exists(obj):
        return plane.api.find(kind_of(obj), name_of(obj), obj["metadata"].get("namespace", release.namespace))

    old = release.upgrade(admission(createTLS="helm"), chart=LEGACY / "overlapping-selectors")
    report_ready(plane, plane.api.get("Deployment", name_of(old.one("Service")), release.namespace))
    hooks = release.hooks(admission(createTLS="helm"))
    for obj in hooks:
        plane.api.apply(obj, release.namespace)
    assert hooks and all(map(exists, hooks))

    follow("kubectl delete", release)

    assert not any(map(exists, hooks))
    assert all(map(exists, old))
