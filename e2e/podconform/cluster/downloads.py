"""Verified downloads. rattler is imported only here and only on use, since a warm cache needs none of it."""

import asyncio
import hashlib
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from podconform.cluster.waiting import scaled
from podconform.core.errors import CannotTell

if TYPE_CHECKING:
    from rattler import Client

KIND_RELEASES = "https://github.com/kubernetes-sigs/kind/releases/download"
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
    """The channel answered, and has no such version."""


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
    _download(f"{url}.sha256sum", staging / "sha256sum")
    _download(url, staging / "kind")
    _verify(staging / "kind", (staging / "sha256sum").read_text(errors="replace")[:64])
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


def _verify(file: Path, sha256: str) -> None:
    with file.open("rb") as content:
        if hashlib.file_digest(content, "sha256").hexdigest() != sha256:
            raise DownloadError("its download does not match the published checksum")


@contextmanager
def _failing_as(problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rattler's errors share no base class
        cause = re.sub(r"//[^/@\s]*@", "//", " ".join(str(error).split()))  # a mirror's URL may hold a password
        raise DownloadError(f"{problem} ({cause[:300]})") from None
