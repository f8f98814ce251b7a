import hashlib
import os
import re
import zipfile
from importlib.resources import files

import pytest

from podconform.cluster.base import ClusterOptions
from podconform.cluster.kind.engine import require_engine
from podconform.cluster.kind.images import Interpreter, prepare, requirements_for
from podconform.common.errors import CannotTell
from podconform.target.model import Build, Image
from support.kind_site import DOCKER, PODMAN, kind_site

pytestmark = pytest.mark.slow


@pytest.fixture
def site(tmp_path, monkeypatch):
    with kind_site(tmp_path, monkeypatch) as site:
        site.install("docker", DOCKER)
        yield site


@pytest.fixture
def context(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "Dockerfile").write_bytes(b"\xef\xbb\xbfARG BASE_IMAGE=python:3\r\nFROM ${BASE_IMAGE}\r\n")
    return tmp_path / "source"


@pytest.fixture
def index(tmp_path, monkeypatch, context):
    """The only place where pip looks, with wheels that the context's `lock` pins."""
    folder, pins = tmp_path / "index", []
    folder.mkdir()
    for name, tag in [("native", "cp313-cp313-manylinux_2_28_aarch64"), ("pip", "py3-none-any")]:
        path = folder / f"{name}-1-{tag}.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
            wheel.writestr(f"{name}-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        pins.append(f"{name}==1 \\\n    --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}\n")
    (context / "lock").write_text("".join(pins))
    for variable, value in {"NO_INDEX": "1", "FIND_LINKS": str(folder), "CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(f"PIP_{variable}", value)
    return folder


def build(context, wheels=None, **options):
    image = Image("hook", build=Build(context, context / "Dockerfile", wheels))
    return prepare(require_engine(), image, ClusterOptions(**options))


def test_the_tag_follows_the_content(site, context):
    first, again = build(context), build(context)
    (context / "Dockerfile").write_text("FROM other")

    assert first == again != build(context)
    assert first.in_engine


def test_the_base_image_is_pulled_once_and_passed_as_a_build_argument(site, context):
    build(context)
    build(context)
    build(context, base_image="mirror/python:3")

    assert site.calls("docker pull") == ["docker pull -- python:3", "docker pull -- mirror/python:3"]
    assert "--build-arg=BASE_IMAGE=mirror/python:3" in site.calls("docker build")[-1]


def test_a_build_asks_for_its_image_unless_the_builder_refuses_that(site, context):
    build(context)
    assert ["--load" in call for call in site.calls("docker build")] == [True]

    site.write("legacy-builder", "")

    assert build(context).in_engine
    assert "--load" not in site.calls("docker build")[-1]


def test_podmans_images_are_named_as_it_files_them(site, context, monkeypatch):
    site.install("podman", PODMAN)
    monkeypatch.setenv("KIND_EXPERIMENTAL_PROVIDER", "podman")

    assert build(context).reference.repository == "localhost/hook"


@pytest.mark.parametrize(
    ("verb", "message"), [("pull", "cannot pull python:3.*--base-image"), ("build", "cannot build hook: .*no luck")]
)
def test_a_failure_names_its_step_and_keeps_the_output(site, context, verb, message):
    site.write(f"says-docker-{verb}", "some chatter\nno luck")

    with pytest.raises(CannotTell, match=message) as raised:
        build(context)
    assert "some chatter" in raised.value.details
    assert len(site.calls(f"docker {verb}")) == 1


def test_a_missing_dockerfile_is_named(site, tmp_path):
    with pytest.raises(CannotTell, match="no Dockerfile at"):
        build(tmp_path)


def test_wheels_suit_the_image_are_cached_and_stay_out_of_the_source(site, context, index):
    build(context, context / "lock")
    wheels = sorted(path.name for path in index.iterdir())
    for name in wheels:
        (index / name).unlink()
        (site.state / "context" / "wheels" / name).unlink()
    build(context, context / "lock")

    assert sorted(path.name for path in (site.state / "context" / "wheels").iterdir()) == wheels
    assert not (context / "wheels").exists()
    assert site.waits.count("pip download") == 1


def test_a_wheel_with_another_hash_is_refused_and_not_cached(site, context, index):
    with zipfile.ZipFile(next(index.glob("native*")), "a") as wheel:
        wheel.writestr("extra.py", "")

    with pytest.raises(CannotTell, match=r"cannot download the image's wheels: .*HASHES"):
        build(context, context / "lock")
    assert list(site.root.glob("cache/wheels/**/*.whl")) == []


def test_markers_are_judged_by_the_image_and_not_by_the_host():
    lock = """# a comment
    old==1 ; python_full_version < '3.13' --hash=sha256:a
    new==1 ; python_version >= '3.13' and platform_machine == 's390x' \\
        --hash=sha256:b \\
        --hash=sha256:c  # via something
    """
    interpreter = Interpreter("3.13.1", "s390x", 36)

    assert requirements_for(lock, interpreter) == ["new==1 --hash=sha256:b --hash=sha256:c"]


def test_the_webhook_image_gets_the_versions_that_are_tested_and_nothing_of_the_suite(pytestconfig):
    def pins(path):
        return dict(re.findall(r"^([\w-]+)==(\S+)", path.read_text(), re.MULTILINE))

    image = pins(files("linstor_scheduler") / "requirements.lock")

    assert "kopf" in image
    assert image.items() <= pins(pytestconfig.rootpath / "requirements.lock").items()
    assert not image.keys() & {"kubernetes", "pykube-ng", "pytest", "pytest-kind"}
