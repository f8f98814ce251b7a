"""Getting images into the engine: built, pulled or already there."""

import hashlib
import json
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from packaging.requirements import InvalidRequirement, Requirement

from podconform.cluster.base import ClusterOptions
from podconform.cluster.kind.engine import Engine
from podconform.common.errors import CannotTell
from podconform.common.objects import dig
from podconform.common.timeouts import Timeout
from podconform.target.model import Build, Image, ImageReference
from podconform.tools.cache import cache_folder
from podconform.tools.commands import run

_PIP = "pip==26.3.1 --hash=sha256:5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb"
_DESCRIBE = "import json, platform as p; print(json.dumps([p.python_version(), p.machine(), p.libc_ver()]))"


@dataclass(frozen=True)
class Interpreter:
    """The CPython of a base image."""

    version: str
    machine: str
    glibc: int | None  # the minor version; None stands for musl

    @property
    def platforms(self) -> list[str]:
        """pip does not work out older compatible tags by itself."""
        if self.glibc is None:
            families = ["musllinux_1_2", "musllinux_1_1"]
        else:
            families = [*(f"manylinux_2_{minor}" for minor in range(self.glibc, 16, -1)), "manylinux2014"]
        return [f"{family}_{self.machine}" for family in families]

    @property
    def markers(self) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_system": "Linux",
            "python_full_version": self.version,
            "python_version": self.version.rpartition(".")[0],
            "sys_platform": "linux",
        }


def interpreter_of(engine: Engine, image: str) -> Interpreter:
    answer = engine.run("run", "--rm", "--network=none", "--entrypoint=python", image, "-c", _DESCRIBE, check=False)
    try:
        version, machine, (libc, libc_version) = json.loads(answer.stdout)
    except ValueError:
        raise CannotTell(
            f"the base image {image} cannot run `python`; name another with --base-image", answer.stderr
        ) from None
    return Interpreter(version, machine, int(libc_version.split(".")[1]) if libc == "glibc" else None)


def requirements_for(lock: str, interpreter: Interpreter) -> list[str]:
    """The lock's lines that apply in the image, without their markers: pip would judge those by the host."""
    selected = []
    for line in re.sub(r"(^|\s)#.*", "", lock).replace("\\\n", " ").splitlines():
        pin, *hashes = re.split(r"\s+(?=--hash)", line.strip())
        if pin.startswith("-"):
            selected.append(line.strip())
        elif pin:
            requirement = Requirement(pin)
            if requirement.marker is None or requirement.marker.evaluate(interpreter.markers):
                requirement.marker = None
                selected.append(" ".join([str(requirement), *hashes]))
    return selected


def staged_wheels(lock: Path, interpreter: Interpreter, progress: Callable[[str], None]) -> Path:
    """A cached folder with the lock's wheels, and pip's own."""
    try:
        requirements = requirements_for(lock.read_text("utf-8-sig"), interpreter)
    except (OSError, UnicodeError, InvalidRequirement) as error:
        raise CannotTell(f"cannot read the lock file {lock}: {str(error).splitlines()[0]}") from None
    if not any(line.startswith("pip==") for line in requirements):
        requirements.append(_PIP)
    key = hashlib.sha256(repr((requirements, interpreter)).encode()).hexdigest()[:16]
    folder = cache_folder() / "wheels" / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            progress(f"downloading wheels for Python {interpreter.version} on {interpreter.machine}")
            _download(requirements, interpreter, folder)
    return folder


def _download(requirements: list[str], interpreter: Interpreter, folder: Path) -> None:
    partial = Path(f"{folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    (partial / "requirements.txt").write_text("\n".join(requirements))
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-input", "--disable-pip-version-check"]
    only_the_lock = [
        "--require-hashes",
        "--no-deps",
        "--only-binary=:all:",
        f"--requirement={partial}/requirements.txt",
    ]
    target = [f"--python-version={interpreter.version}", *(f"--platform={tag}" for tag in interpreter.platforms)]
    command = [*pip, *only_the_lock, *target, f"--dest={partial}/wheels"]
    try:
        answer = run(command, timeout=Timeout.DOWNLOAD, check=False, title="pip download")
        if answer.code:
            raise CannotTell(f"cannot download the image's wheels: {answer.complaint}", answer.stderr)
        (partial / "wheels").rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@dataclass(frozen=True)
class Prepared:
    reference: ImageReference  # as pods name it
    in_engine: bool  # if not, the nodes pull it
    built: bool

    def must_load(self, on_node: list[str]) -> bool:
        """Only a built image's tag stands for its content: a prebuilt one may have changed under the same tag."""
        there = any(f"/{name}".endswith(f"/{self.reference}") for name in on_node)
        return self.in_engine and not (self.built and there)


def prepare(engine: Engine, image: Image, options: ClusterOptions) -> Prepared:
    tag = _build(engine, image.repository, image.build, options) if image.build else image.tag or "latest"
    reference = ImageReference(image.repository, tag)
    known = None if "@" in tag else engine.image(str(reference))  # an archive does not carry a registry's digest
    # Podman files short names under `localhost/`, where a kubelet would not look for them.
    if f"localhost/{reference}" in dig(known, "RepoTags", default=[]):
        reference = ImageReference(f"localhost/{image.repository}", tag)
    return Prepared(reference, in_engine=known is not None, built=image.build is not None)


def _build(engine: Engine, repository: str, build: Build, options: ClusterOptions) -> str:
    """The tag comes from the image's id. The engine's cache keeps that the same for the same content."""
    if not build.context.is_dir():
        raise CannotTell(f"cannot build {repository}: the context {build.context} is not a folder")
    if not build.dockerfile.is_file():
        raise CannotTell(f"cannot build {repository}: there is no Dockerfile at {build.dockerfile}")
    base = options.base_image or _default_base(build.dockerfile)
    if base and engine.image(base) is None:
        options.progress(f"pulling {base}")
        _pull_base(engine, base)
    scratch = f"{repository}:building-{secrets.token_hex(4)}"
    flags = ["--force-rm", f"--tag={scratch}", *([f"--build-arg=BASE_IMAGE={base}"] if base else [])]
    with _inputs(engine, build, base, options) as (context, dockerfile):
        options.progress(f"building {repository}")
        try:
            engine.build(*flags, f"--file={dockerfile}", str(context))
        except CannotTell as error:
            raise CannotTell(f"cannot build {repository}: {error}", error.details) from None
    try:
        image_id = engine.run("image", "inspect", "--format={{.Id}}", scratch).stdout.strip()
        tag = "podconform-" + image_id.removeprefix("sha256:")[:16]
        engine.run("tag", scratch, f"{repository}:{tag}")
    finally:
        engine.run("rmi", scratch, check=False)
    return tag


def _pull_base(engine: Engine, base: str) -> None:
    answer = engine.run("pull", "--", base, timeout=Timeout.BUILD, check=False)
    if answer.code:
        raise CannotTell(
            f"cannot pull {base}; name a base image that {engine.name} has with --base-image", answer.stderr
        )


def _default_base(dockerfile: Path) -> str | None:
    text = dockerfile.read_text("utf-8-sig", errors="replace")
    declared = re.search(r"""^\s*(?i:ARG)\s+BASE_IMAGE=["']?([^\s"'$]+)["']?\s*$""", text, re.MULTILINE)
    return declared[1] if declared else None


@contextmanager
def _inputs(engine: Engine, build: Build, base: str | None, options: ClusterOptions) -> Iterator[tuple[Path, Path]]:
    """The context and the Dockerfile. Wheels go into a copy, so that the source folder is never written to."""
    context, dockerfile = build.context.absolute(), build.dockerfile.absolute()
    if build.wheels is None:
        yield context, dockerfile
        return
    if base is None:
        raise CannotTell(f"to get wheels, {dockerfile} needs the line `ARG BASE_IMAGE=...`, or --base-image")
    wheels = staged_wheels(build.wheels, interpreter_of(engine, base), options.progress)
    with tempfile.TemporaryDirectory(prefix="podconform-") as folder:
        copy = Path(folder, "context")
        shutil.copytree(wheels, copy / "wheels")
        shutil.copytree(
            context, copy, symlinks=True, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git", ".venv")
        )
        yield copy, copy / dockerfile.relative_to(context) if dockerfile.is_relative_to(context) else dockerfile
