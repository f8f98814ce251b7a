import pytest

from podconform.cluster.kind.engine import find_engine, require_engine
from podconform.core.errors import CannotTell
from support.kind_site import DOCKER, PODMAN, kind_site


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


def test_too_little_memory_is_refused_with_a_remedy(site):
    site.install("docker", DOCKER | {"MemTotal": 2**30})

    with pytest.raises(CannotTell, match=r"1\.0 GiB .* give it 4 GiB"):
        require_engine()
