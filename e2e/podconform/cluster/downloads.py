"""Verified downloads. rattler is imported only here and only on use, since a warm cache needs none of it."""

import asyncio
import hashlib
import os
import platform
import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from podconform.cluster.waiting import scaled
from podconform.core.errors import CannotTell

if TYPE_CHECKING:
    from rattler import Client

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


class DownloadError(Exception):
    """One line that says why."""


class NotOffered(DownloadError):
    """The source has no such version for this platform."""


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
