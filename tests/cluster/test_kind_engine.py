import platform

import pytest

from podconform.cluster.existing import survey
from podconform.cluster.kind import engine as capacity
from podconform.cluster.kind.engine import find_engine, require_engine
from podconform.cluster.kind.provider import release_for
from podconform.commands.run import _room_for_clusters
from podconform.common.errors import CannotTell
from podconform.common.versions import versions_for_node_image
from podconform.plugin.plan import make_plan
from support.kind_site import DOCKER, PODMAN, kind_site
from support.plans import run_options

GIB = 2**30


@pytest.fixture
def site(tmp_path, monkeypatch):
    with kind_site(tmp_path, monkeypatch) as site:
        yield site


def test_no_engine_installed(site):
    assert find_engine() is None
    with pytest.raises(CannotTell, match="no docker or podman on PATH; install one"):
        require_engine()


def test_docker_comes_first_unless_kinds_variable_chooses(site, monkeypatch):
    site.install("docker", DOCKER)
    site.install("podman", PODMAN)
    assert find_engine().name == "docker"

    monkeypatch.setenv("KIND_EXPERIMENTAL_PROVIDER", "podman")
    assert (find_engine().name, find_engine().version) == ("podman", "5.4.0")


def test_an_engine_we_cannot_drive_is_no_engine(site, monkeypatch):
    site.install("docker", DOCKER)
    monkeypatch.setenv("KIND_EXPERIMENTAL_PROVIDER", "nerdctl")

    assert find_engine() is None
    with pytest.raises(CannotTell, match="'nerdctl'; set it to docker or podman"):
        require_engine()


def test_podman_serves_when_docker_is_down(site):
    site.install("docker")
    site.write("says-docker-info", "Cannot connect to the Docker daemon")
    site.install("podman", PODMAN)

    assert find_engine().name == "podman"


def test_a_docker_that_is_podman_is_recognised(site):
    site.install("docker", PODMAN)

    assert find_engine().name == "podman"


def test_an_engine_that_does_not_answer_gives_the_cause_and_a_remedy_on_one_line(site):
    site.install("docker", {"ServerVersion": "", "ServerErrors": ["permission denied\nat the socket"]})

    assert find_engine() is None
    with pytest.raises(CannotTell, match=r"^[^\n]*permission denied at the socket[^\n]*start Docker[^\n]*$"):
        require_engine()


@pytest.mark.parametrize(
    ("info", "remedy"),
    [
        (DOCKER | {"MemTotal": 2 * GIB, "Name": "docker-desktop"}, "see Settings, Resources"),
        (DOCKER | {"MemTotal": 2 * GIB, "Name": "colima"}, "run `colima stop`, then `colima start --memory 4`"),
        (PODMAN | {"host": {"memTotal": 2 * GIB}}, "run .*podman machine set --memory 4096"),
    ],
)
def test_too_little_memory_is_refused_with_that_engines_remedy(site, info, remedy):
    site.install("docker", info)

    with pytest.raises(CannotTell, match=rf"2\.0 GiB .* give it 4 GiB: {remedy}"):
        require_engine()


@pytest.mark.parametrize(
    ("info", "minor", "release"),
    [
        (DOCKER, "1.29", "0.31.0"),
        (DOCKER, "1.34", "0.31.0"),
        (DOCKER, "1.37", "0.33.0"),
        (DOCKER, "1.99", "0.33.0"),
        (PODMAN, "1.34", "0.31.0"),
        (PODMAN | {"version": {"Version": "6.1.0-dev"}}, "1.34", "0.33.0"),
        (PODMAN | {"Client": {"Version": "6.0.0"}}, "1.36", "0.33.0"),
    ],
)
def test_kinds_release_suits_the_node_image_and_the_engine(site, info, minor, release):
    site.install("docker", info)

    assert release_for(*versions_for_node_image(minor, "node"), require_engine()) == release


@pytest.mark.parametrize(
    ("info", "inotify", "clusters"),
    [
        (DOCKER | {"NCPU": 16, "MemTotal": 4 * GIB}, 1024, 1),
        (DOCKER | {"NCPU": 16, "MemTotal": 10 * GIB}, 1024, 3),
        (DOCKER | {"NCPU": 4, "MemTotal": 64 * GIB}, 1024, 2),
        (PODMAN | {"host": {"cpus": 16, "memTotal": 7 * GIB}}, 1024, 2),
        (DOCKER | {"NCPU": 16, "MemTotal": 64 * GIB, "KernelVersion": platform.release()}, 128, 1),
        (DOCKER | {"NCPU": 16, "MemTotal": 64 * GIB, "KernelVersion": "6.10.14-linuxkit"}, 128, 4),
    ],
)
def test_clusters_at_once_follow_the_engine(site, monkeypatch, capsys, info, inotify, clusters):
    site.install("docker", info)
    site.write("inotify", str(inotify))
    monkeypatch.setattr(capacity, "INOTIFY_LIMIT", site.state / "inotify")

    assert _room_for_clusters(make_plan(run_options(k8s="1.34,1.35,1.36,1.37"))) == clusters
    assert ("sysctl" in capsys.readouterr().out) == (inotify == 128 and clusters == 1)


def test_an_existing_cluster_may_be_newer_than_the_table(site, monkeypatch):
    site.kubernetes, answer = "v1.99.2-eks-1a2b3c", site.answer
    no_nodes = 200, {"apiVersion": "v1", "kind": "NodeList", "items": []}
    monkeypatch.setattr(site, "answer", lambda path: no_nodes if path == "/api/v1/nodes" else answer(path))

    assert str(survey(site.state / "kubeconfig").version) == "1.99"


@pytest.mark.parametrize(
    ("name", "info"),
    [("docker", DOCKER | {"CgroupVersion": "1"}), ("podman", PODMAN | {"host": {"cgroupVersion": "v1"}})],
)
def test_cgroup_v1_is_refused_for_a_kubelet_that_refuses_it(site, name, info):
    site.install(name, info)

    assert require_engine(34).name == name
    with pytest.raises(CannotTell, match=r"cgroup v1, which a kubelet refuses from Kubernetes 1\.35"):
        require_engine(35)
