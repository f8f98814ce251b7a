"""Wheels for an image build, fetched on the host so that the build itself needs no network."""

import hashlib
import json
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from packaging.requirements import InvalidRequirement, Requirement

from podconform.cluster.commands import run
from podconform.cluster.kind.engine import Engine
from podconform.cluster.tools import cache_folder
from podconform.core.errors import CannotTell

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
        answer = run(command, timeout=600, check=False, title="pip download")
        if answer.code:
            raise CannotTell(f"cannot download the image's wheels: {answer.complaint}", answer.stderr)
        (partial / "wheels").rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
