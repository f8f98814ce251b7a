"""The programs that the suite needs: fetched once, then taken from the user's cache folder."""

import asyncio
import hashlib
import json
import os
import platform
import re
import shutil
import stat
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from platformdirs import user_cache_path

from podconform.common.errors import CannotTell
from podconform.common.versions import DEFAULT_VERSION
from podconform.common.waiting import scaled
from podconform.tools.commands import run

KIND_RELEASES = "https://github.com/kubernetes-sigs/kind/releases/download"
KUBERNETES_RELEASES = "https://dl.k8s.io/release"
ENVTEST_RELEASES = "https://github.com/kubernetes-sigs/controller-tools/releases/download"
# From envtest-releases.yaml in that repository: the bundles that hold what no other source has.
ENVTEST_SUMS = Path(__file__).with_name("envtest.sha512")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_CONDA_PLATFORMS = {
    "linux-amd64": "linux-64",
    "linux-arm64": "linux-aarch64",
    "darwin-amd64": "osx-64",
    "darwin-arm64": "osx-arm64",
}
_HELM_MAJORS = {"3": "3.19", "4": "4.2"}
# conda-forge has etcd for amd64 Linux only. Elsewhere it is the one in this Kubernetes version's envtest bundle.
_BUNDLED_ETCD, _ETCD_BUNDLE = "3.5", "1.33"
_CHECKSUMS = "checksums.json"
_SIZES = "sizes.json"  # all that releases up to 0.2.0 read and write, and they may share the cache

if TYPE_CHECKING:
    from rattler import Client


class DownloadError(Exception):
    """One line that says why."""


class NotOffered(DownloadError):
    """The source has no such version for this platform."""


class Damaged(CannotTell):
    """A program in the cache is damaged, and cannot be fetched again."""


def conda_platform() -> str:
    if _go_platform() not in _CONDA_PLATFORMS:
        raise CannotTell(f"there are no tools for {_go_platform()}; Linux and macOS on amd64 or arm64 have them")
    return _CONDA_PLATFORMS[_go_platform()]


def from_conda(package: str, version: str, staging: Path) -> Path:
    """Unpack the newest match and return its folder of programs. These are Go programs and need no other package."""
    from rattler import Gateway, Subdir
    from rattler.package_streaming import extract

    channel = os.environ.get("PODCONFORM_CHANNEL") or "conda-forge"
    with _failing_as("the conda channel cannot be read"):
        gateway = Gateway(cache_dir=staging / "index", client=_client(120))
        query = gateway.query([channel], [Subdir(conda_platform())], [f"{package} {version}.*"], recursive=False)
        records = [record for found in asyncio.run(query) for record in found if record.sha256]
    if not records:
        raise NotOffered(f"the conda channel has no {package} {version} for {conda_platform()}")
    newest = max(records, key=lambda record: (record.version, record.build_number))
    archive = staging / Path(newest.file_name).name
    _download(newest.url, archive)
    _verify(archive, (newest.sha256 or b"").hex())
    with _failing_as("its package cannot be unpacked"):
        extract(archive, staging / "package")
    return staging / "package" / "bin"


def kind_release(version: str, staging: Path) -> Path:
    """kind from its makers, for a release that conda-forge lacks. Returns the folder that holds it."""
    release = version if version.count(".") == 2 else f"{version}.0"
    url = f"{KIND_RELEASES}/v{release}/kind-{_go_platform()}"
    _download(url, staging / "kind")
    _verify(staging / "kind", _text_at(f"{url}.sha256sum", staging)[:64])
    return staging


def kubernetes_release(name: str, version: str, staging: Path) -> Path:
    """kubectl, or on Linux a server, from Kubernetes' own downloads. Returns the folder that holds it."""
    release = f"v{version}"
    if version.count(".") < 2:
        release = _text_at(f"{KUBERNETES_RELEASES}/stable-{version}.txt", staging).strip()
        if not re.fullmatch(rf"v{re.escape(version)}(\.[0-9]+)+", release):
            raise DownloadError(f"Kubernetes' downloads name {release[:40]!r} as its latest release")
    url = f"{KUBERNETES_RELEASES}/{release}/bin/{_go_platform().replace('-', '/')}/{name}"
    _download(url, staging / name)
    _verify(staging / name, _text_at(f"{url}.sha256", staging)[:64])
    return staging


def envtest_release(name: str, version: str, staging: Path) -> Path:
    """etcd or kube-apiserver from the envtest bundle of a Kubernetes version. Returns the folder that holds it."""
    row = rf"^(\w+) +((envtest-v{re.escape(version)}(?:\.[0-9]+)?)-{_go_platform()}\.tar\.gz)$"
    if not (listed := re.search(row, ENVTEST_SUMS.read_text(), re.MULTILINE)):
        raise NotOffered(f"no build of it is known for {_go_platform()}")
    sha512, file, release = listed.groups()
    _download(f"{ENVTEST_RELEASES}/{release}/{file}", staging / file)
    _verify(staging / file, sha512, "sha512")
    with _failing_as("its bundle cannot be unpacked"), tarfile.open(staging / file) as bundle:
        content = bundle.extractfile(f"controller-tools/envtest/{name}")
        assert content
        with (staging / name).open("wb") as program:
            shutil.copyfileobj(content, program)
    return staging


def _go_platform() -> str:
    return f"{platform.system().lower()}-{_ARCHITECTURES.get(platform.machine(), platform.machine())}"


def _client(timeout: float) -> "Client":
    from rattler import Client

    return Client(timeout=max(1, round(scaled(timeout))))


def _download(url: str, destination: Path) -> None:
    from rattler.package_streaming import download_to_path

    with _failing_as("its download failed"):
        asyncio.run(download_to_path(_client(900), url, destination))


def _text_at(url: str, staging: Path) -> str:
    file = staging / url.rpartition("/")[2]
    _download(url, file)
    return file.read_text(errors="replace")


def _verify(file: Path, checksum: str, algorithm: str = "sha256") -> None:
    with file.open("rb") as content:
        if hashlib.file_digest(content, algorithm).hexdigest() != checksum:
            raise DownloadError("its download does not match the published checksum")


@contextmanager
def _failing_as(problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rattler's errors share no base class
        cause = re.sub(r"//[^/@\s]*@", "//", " ".join(str(error).split()))  # a mirror's URL may hold a password
        raise DownloadError(f"{problem} ({cause[:300]})") from None


@dataclass(frozen=True)
class _Tool:
    package: str
    default_version: str
    version_flags: tuple[str, ...] = ("--version",)


_TOOLS = {
    "actionlint": _Tool("actionlint", "1.7"),
    "bwrap": _Tool("bubblewrap", "0.11"),
    "etcd": _Tool("etcd", "3.4"),
    "helm": _Tool("kubernetes-helm", "4.2", ("version", "--short")),
    "kind": _Tool("kubernetes-kind", "0.31.0"),
    "kube-apiserver": _Tool("kubernetes-server", DEFAULT_VERSION),
    "kube-controller-manager": _Tool("kubernetes-server", DEFAULT_VERSION),
    "kube-scheduler": _Tool("kubernetes-server", DEFAULT_VERSION),
    "kubectl": _Tool("kubernetes-client", DEFAULT_VERSION, ("version", "--client")),
}


def cache_folder() -> Path:
    return Path(os.environ.get("PODCONFORM_CACHE") or user_cache_path("podconform")).expanduser().absolute()


def tool(name: str, version: str | None = None, progress: Callable[[str], None] = lambda _: None) -> Path:
    """The path of a program. `version` is a prefix, such as `1.34`; `PODCONFORM_<NAME>` names one's own copy."""
    variable = "PODCONFORM_" + name.upper().replace("-", "_")
    if version and os.environ.get(for_one_version := f"{variable}_{version.replace('.', '_')}"):
        variable = for_one_version
    if own := os.environ.get(variable):
        if not (found := shutil.which(Path(own).expanduser() if own.startswith("~") else own)):
            raise CannotTell(f"{variable} names {own!r}, which is not a program that can be run")
        return Path(found).absolute()
    version = _wanted_version(name, version)
    folder = cache_folder() / "tools" / conda_platform() / f"{_TOOLS[name].package}-{version}"
    program = folder / name
    try:
        if not _is_whole(program):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):
                if not _is_whole(program):  # another run may have fetched it while we waited
                    progress(f"downloading {_TOOLS[name].package} {version}")
                    _fetch(name, version, folder)
        return program
    except DownloadError as error:
        problem = f"cannot get {name} {version}: {error}; set {variable} to use your own copy"
    except OSError as error:
        problem = f"cannot keep {name} in {cache_folder()}: {error.strerror or error}"
        problem += "; set PODCONFORM_CACHE to another folder"
    if not os.path.isfile(program):  # noqa: PTH113 (never raises)
        raise CannotTell(problem)
    if not _adopt(program):
        raise Damaged(f"{program} is damaged, and we {problem}")
    return program


def tool_version(path: Path, name: str | None = None) -> str:
    """What a program says its version is, as `3.19.0`. Give `name` where the file may be named otherwise."""
    known = _TOOLS.get(name or path.name)
    said = run([path, *(known.version_flags if known else ["--version"])]).stdout
    match = re.search(r"\d+\.\d+(\.\d+)?", said)
    return match[0] if match else "unknown"


def _wanted_version(name: str, version: str | None) -> str:
    if name == "helm":
        version = (version or os.environ.get("PODCONFORM_HELM_VERSION", "")).strip().removeprefix("v")
        version = _HELM_MAJORS.get(version, version)
    if name == "etcd" and conda_platform() != "linux-64":
        version = version or _BUNDLED_ETCD
    version = (version or _TOOLS[name].default_version).removeprefix("v")
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){0,2}", version):
        raise CannotTell(f"{version!r} is not a version of {name}; write it like {_TOOLS[name].default_version}")
    return version


def _recorded(file: Path) -> dict[str, int]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _record(file: Path, name: str, value: int) -> None:
    """By rename, as other runs read it without the lock."""
    draft = file.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(_recorded(file) | {name: value}))
    draft.replace(file)


def _checksum(program: Path) -> int:
    """CRC-32 finds damage, and is quick enough for every start on any processor: 0.05 s for the API server."""
    checksum = 0
    with program.open("rb") as content:
        while block := content.read(2**18):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _is_whole(program: Path) -> bool:
    with suppress(OSError):
        if program.stat().st_mode & stat.S_IXUSR:
            return _recorded(program.with_name(_CHECKSUMS)).get(program.name) == _checksum(program)
    return False


def _adopt(program: Path) -> bool:
    """Offline, a program that an earlier release kept with no checksum will do if it has its size and runs."""
    checksums, sizes = program.with_name(_CHECKSUMS), program.with_name(_SIZES)
    if program.name in _recorded(checksums) or _recorded(sizes).get(program.name) != program.stat().st_size:
        return False
    try:
        tool_version(program)
    except CannotTell:
        return False
    with suppress(OSError):  # the cache is read-only
        _record(checksums, program.name, _checksum(program))
    return True


def _fetch(name: str, version: str, folder: Path) -> None:
    """Programs arrive by rename, so one that another run is using stays intact. They are recorded last."""
    package = _TOOLS[name].package
    staging = Path(f"{folder}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        programs = _from_its_source(name, version, staging)
        if not (programs / name).is_file():
            raise DownloadError(f"the package {package} holds no {name}")
        folder.mkdir(exist_ok=True)
        for program, entry in _TOOLS.items():
            if entry.package == package and (programs / program).is_file():
                (programs / program).chmod(0o755)
                kept = (programs / program).replace(folder / program)
                _record(folder / _SIZES, program, kept.stat().st_size)
                _record(folder / _CHECKSUMS, program, _checksum(kept))
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _from_its_source(name: str, version: str, staging: Path) -> Path:
    """From conda-forge, or where that has no build for this platform, from the program's makers."""
    try:
        return from_conda(_TOOLS[name].package, version, staging)
    except NotOffered:
        if name == "kind":
            return kind_release(version, staging)
        if name == "kubectl" or (name.startswith("kube-") and conda_platform().startswith("linux")):
            return kubernetes_release(name, version, staging)
        if name == "kube-apiserver":
            return envtest_release(name, version, staging)
        if (name, version) == ("etcd", _BUNDLED_ETCD):
            return envtest_release(name, _ETCD_BUNDLE, staging)
        raise
