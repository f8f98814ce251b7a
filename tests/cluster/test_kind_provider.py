import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import yaml

from podconform.cluster.base import ClusterOptions
from podconform.cluster.embedded.control_plane import api_server
from podconform.cluster.kind import provider
from podconform.cluster.kind.provider import CONFIG_FILE, KindProvider, config_for, with_timeouts
from podconform.common.errors import CannotTell
from podconform.common.versions import select_versions
from podconform.common.waiting import eventually, expect
from podconform.deploy.evidence import failed_calls
from podconform.kube.api import ApiError
from podconform.plugin.plan import make_plan
from podconform.target.model import Build, Image
from support.kind_site import DOCKER, PODMAN, kind_site
from support.plans import run_options

pytestmark = pytest.mark.slow
POD = {"metadata": {"name": "p", "namespace": "n"}}


def version(name):
    return select_versions(name, "kind")[0]


@pytest.fixture
def site(tmp_path, monkeypatch):
    with kind_site(tmp_path, monkeypatch) as site:
        site.install("docker", DOCKER)
        yield site


@pytest.fixture
def start(site):
    providers = []

    def start(images=None, **options):
        providers.append(KindProvider(version("1.34"), ClusterOptions(**options)))
        providers[-1].start(images or {})
        return providers[-1]

    yield start
    for started in providers:
        started.stop()


@pytest.fixture
def built(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "Dockerfile").write_text("FROM scratch")
    return Image("hook", build=Build(tmp_path / "source", tmp_path / "source" / "Dockerfile"))


def test_a_run_builds_creates_and_deletes_and_leaves_no_trace(site, start, built, capfd):
    cluster = start({"hook": built})
    assert len(site.clusters()) == 1
    assert cluster.tools == {"kind": "0.31.0", "docker": "28.1.0", "containerd": "2.2.0"}
    cluster.stop()

    build, create, delete = site.calls(("docker build", "kind create", "kind delete"))
    assert build.startswith("docker build")
    assert f"--image={version('1.34').node_image.reference}" in create
    assert all(f"--kubeconfig={cluster.kubeconfig}" in call for call in (create, delete))
    config = yaml.safe_load((site.state / "config").read_text())
    assert config["featureGates"] == {"ImageVolume": True, "MutatingAdmissionPolicy": True}
    assert config["runtimeConfig"] == {"admissionregistration.k8s.io/v1beta1": "true"}
    assert site.clusters() == site.folders() == list((site.root / "cwd").iterdir()) == []
    assert capfd.readouterr() == ("", "")


def test_waits_name_the_work_and_not_the_interpreter_that_does_it(site, start, built):
    start({"hook": built})

    assert {"docker build", "kind create cluster", "ctr images import"} <= set(site.waits)
    assert {what.split()[0] for what in site.waits} <= {"docker", "kind", "ctr"}


def test_built_images_load_once_prebuilt_ones_each_time_and_absent_ones_never(site, start, built):
    site.write("images", "mine:dev")
    images = {"built": built, "prebuilt": Image("mine", "dev"), "absent": Image("theirs", "v1")}

    references = start(images).add_images(images)

    assert (site.state / "on-node").read_text().split() == [str(references["built"]), "mine:dev", "mine:dev"]
    assert str(references["absent"]) == "theirs:v1"
    assert "--snapshotter=fuse-overlayfs" in site.calls("docker exec --interactive")[0]


def test_a_kept_cluster_is_reused_by_one_run_at_a_time(site, start):
    said = []
    kept = start(keep=True, progress=said.append)
    kept.stop()
    assert any(f"KUBECONFIG={kept.kubeconfig}" in line for line in said)

    reusing, beside = start(), start()
    assert kept.kubeconfig == reusing.kubeconfig != beside.kubeconfig
    reusing.stop()
    assert site.clusters() == [beside.kubeconfig.parent.name]


def test_a_kept_cluster_of_another_node_image_is_left_alone(site, start):
    start(keep=True, node_image="other:latest").stop()
    kept = site.clusters()

    start().stop()

    assert site.clusters() == site.folders() == kept != []


def test_a_strangers_cluster_with_our_name_is_never_touched(site, start):
    start(keep=True).stop()
    [name] = site.clusters()
    site.write(f"containers/{name}", "another-id")
    site.write("calls", "")

    start().stop()

    assert site.clusters() == [name]
    assert [call for call in site.calls(("kind", "docker exec")) if name in call] == []


def test_a_kept_cluster_that_is_broken_is_replaced(site, start):
    kept = start(keep=True)
    kept.stop()
    kept.kubeconfig.unlink()

    fresh = start()

    assert site.clusters() == [fresh.kubeconfig.parent.name] != [kept.kubeconfig.parent.name]


def test_a_failed_creation_is_explained_and_removed_even_with_keep(site, start):
    site.write("creation-error", "ERROR: kubeadm gave up\nmore")

    with pytest.raises(CannotTell, match=r"^kind could not create the cluster: kubeadm gave up$") as raised:
        start(keep=True)

    assert "chatter from kind" in raised.value.details
    assert site.clusters() == site.folders() == []


@pytest.mark.parametrize(("node_image", "creations"), [("node:v1.33.4", 0), ("node:latest", 1)])
def test_a_node_image_of_another_version_cannot_pass_for_this_one(site, start, node_image, creations):
    site.kubernetes = "v1.33.4"

    with pytest.raises(CannotTell, match=r"holds Kubernetes v1\.33\.4, but the run is for 1\.34"):
        start(node_image=node_image, keep=True)

    assert len(site.calls("kind create")) == creations
    assert site.clusters() == []


def test_a_failed_deletion_says_how_to_finish_it(site, start):
    said = []
    site.write("says-kind-delete", "the engine is gone")

    start(progress=said.append).stop()

    assert "the engine is gone" in said[-1]
    assert f"delete cluster --name={site.clusters()[0]}" in said[-1]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_ended_during_creation_leaves_nothing(site, ending):
    site.write("hang", "")
    script = """if True:
        import signal
        from podconform.cluster.kind.provider import ClusterOptions, KindProvider
        from podconform.common.versions import select_versions
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
        KindProvider(select_versions("1.34", "kind")[0], ClusterOptions()).start({})
    """
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as run:
        try:
            eventually("a cluster", lambda: expect(site.clusters(), "none yet"))
            children = psutil.Process(run.pid).children(recursive=True)
        finally:
            run.send_signal(ending)

    def running():
        ids = {child.pid for child in children}
        return [p for p in psutil.process_iter(["status"]) if p.pid in ids and p.info["status"] != "zombie"]

    eventually("the clean-up", lambda: expect(not (left := site.clusters() + site.folders() + running()), str(left)))


def test_logs_are_empty_before_a_start_and_other_errors_are_not_hidden(start):
    cluster = start()

    assert [cluster.logs(POD, name) for name in ("running", "waiting")] == ["printed", ""]
    with pytest.raises(ApiError):
        cluster.logs(POD, "broken")


def test_failed_calls_are_read_from_the_node_whole_and_across_restarts(site, start):
    cluster = start()
    assert failed_calls(cluster) == ""
    folder = site.state / "log/pods/kube-system_kube-apiserver-a-control-plane_0f/kube-apiserver"
    folder.mkdir(parents=True)
    starts = {
        "9.log": ["F W1231 Failed calling webhook, failing open a: refused", "F I1231 serving"],
        "10.log": ["P W1231 Failed calling web", "F hook, failing open a: x509"],
    }
    for time, (name, records) in enumerate(starts.items()):
        (folder / name).write_text("".join(f"2026-12-31T10:00:00.5Z stderr {record}\n" for record in records))
        os.utime(folder / name, (time, time))

    assert failed_calls(cluster).splitlines() == [
        "W1231 Failed calling webhook, failing open a: refused",
        "W1231 Failed calling webhook, failing open a: x509",
    ]
    (site.state / "says-docker-exec").write_text("the container is not running")
    assert failed_calls(cluster) == ""


def test_a_reused_cluster_shows_no_failed_call_of_an_earlier_run(site, start):
    log = site.state / "log/pods/kube-system_kube-apiserver-a-control-plane_0f/kube-apiserver/0.log"
    log.parent.mkdir(parents=True)
    earlier, later = (f"W1231 10:0{minute}:00.000000 Failed calling webhook, failing open a: EOF" for minute in (1, 2))
    first = start(keep=True)
    log.write_text(f"time stderr F {earlier}\n")
    assert failed_calls(first) == earlier
    first.stop()

    second = start()
    assert failed_calls(second) == ""
    log.write_text(f"time stderr F {earlier}\ntime stderr F {later}\n")
    assert failed_calls(second) == later


def test_a_pod_that_cannot_be_reached_is_an_oserror(start):
    with pytest.raises(OSError, match="cannot reach port 8080 of p"), start().connect(POD, 8080):
        pass


def test_a_cluster_that_does_not_get_ready_is_described(site, start, monkeypatch):
    answer = site.answer
    monkeypatch.setattr(site, "answer", lambda path: (200, {}) if path.endswith("/coredns") else answer(path))
    monkeypatch.setattr(provider, "eventually", lambda what, attempt, **_: eventually(what, attempt, timeout=0.1))

    with pytest.raises(CannotTell, match="CoreDNS is not ready") as raised:
        start()

    assert f"pod/coredns Pending, by {site.root}" in raised.value.details
    assert site.clusters() == site.folders() == []


def test_a_cluster_is_deleted_even_if_its_folder_is_gone(site, start):
    cluster = start()
    shutil.rmtree(site.root / "cache")

    cluster.stop()

    assert site.clusters() == site.folders() == []


def test_a_node_that_gets_no_inotify_instance_names_the_limit(site, start):
    site.write("creation-error", 'ERROR: could not find a log line that matches "Reached target .*Multi-User System"')

    with pytest.raises(CannotTell, match=r"sudo sysctl fs\.inotify\.max_user_instances=512"):
        start()


def test_podman_6_refuses_an_own_kind_that_cannot_drive_it(site, start):
    site.install("docker", PODMAN | {"version": {"Version": "6.0.0"}})
    site.install("podman", PODMAN)
    with pytest.raises(CannotTell, match=r"Podman 6 needs kind 0\.33\.0 or later, .* 0\.31\.0"):
        start()

    site.write("kind-version", "0.33.0")

    assert start().tools["kind"] == "0.33.0"


def test_a_minor_that_the_table_lacks_runs_on_its_node_image(site):
    site.kubernetes, image = "v1.99.0", "kindest/node:v1.99.0"
    plan = make_plan(run_options(node_image=image))
    cluster = plan.provider(*plan.versions, plan.cluster_options)
    try:
        cluster.start({})
    finally:
        cluster.stop()

    assert str(cluster.version) == "1.99"
    assert f"--image={image}" in site.calls("kind create")[0]


def test_the_configuration_is_the_file_at_the_root(pytestconfig):
    assert CONFIG_FILE.read_text() == (pytestconfig.rootpath / "kind-config.yaml").read_text()


def test_the_metrics_page_is_cut_as_on_embedded_and_only_where_that_has_been_tried():
    def disabled(name):
        patches = map(yaml.safe_load, config_for(version(name))["kubeadmConfigPatches"])
        return [
            f"--disabled-metrics={patch['apiServer']['extraArgs']['disabled-metrics']}"
            for patch in patches
            if "apiServer" in patch
        ]

    (flag,) = disabled("1.34")
    assert flag in api_server(version("1.34"), 1)
    assert "apiserver_request_duration_seconds" in flag
    assert "apiserver_admission_webhook_request_total" not in flag
    assert disabled("1.35") == []


def test_kubeadms_timeouts_stretch_but_never_shrink():
    config = config_for(version("1.36"))
    *kept, old, new = with_timeouts(config, 2.5)["kubeadmConfigPatches"]

    assert kept == config["kubeadmConfigPatches"]
    assert yaml.safe_load(old)["apiServer"] == {"timeoutForControlPlane": "600s"}
    assert yaml.safe_load(new)["timeouts"]["kubernetesAPICall"] == "150s"
    assert with_timeouts(config, 0.5) == config
