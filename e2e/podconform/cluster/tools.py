"""The programs that the suite needs: fetched once, then taken from the user's cache folder."""

import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from podconform.cluster import downloads
from podconform.cluster.commands import run
from podconform.core.errors import CannotTell
from podconform.core.versions import DEFAULT_VERSION


@dataclass(frozen=True)
class _Tool:
    package: str
    default_version: str
    version_flags: tuple[str, ...] = ("--version",)


_TOOLS = {
    "actionlint": _Tool("actionlint", "1.7"),
    "bwrap": _Tool("bubblewrap", "0.11"),
    "etcd": _Tool("etcd", "3.4"),
    "helm": _Tool("kubernetes-helm", "3.19", ("version", "--short")),
    "kind": _Tool("kubernetes-kind", "0.31.0"),
    "kube-apiserver": _Tool("kubernetes-server", DEFAULT_VERSION),
    "kube-controller-manager": _Tool("kubernetes-server", DEFAULT_VERSION),
    "kube-scheduler": _Tool("kubernetes-server", DEFAULT_VERSION),
    "kubectl": _Tool("kubernetes-client", DEFAULT_VERSION, ("version", "--client")),
}
_HELM_MAJORS = {"3": "3.19", "4": "4.2"}
# conda-forge has etcd for amd64 Linux only. Elsewhere it is the one in this Kubernetes version's envtest bundle.
_BUNDLED_ETCD, _ETCD_BUNDLE = "3.5", "1.33"
_SIZES = "sizes.json"


def cache_folder() -> Path:
    return Path(os.environ.get("PODCONFORM_CACHE") or user_cache_path("podconform")).expanduser().absolute()


def tool(name: str, version: str | None = None, progress: Callable[[str], None] = lambda _: None) -> Path:
    """The path of a program. `version` is a prefix, such as `1.34`; `PODCONFORM_<NAME>` names one's own copy."""
    variable = "PODCONFORM_" + name.upper().replace("-", "_")
    if own := os.environ.get(variable):
        if not (found := shutil.which(Path(own).expanduser() if own.startswith("~") else own)):
            raise CannotTell(f"{variable} names {own!r}, which is not a program that can be run")
        return Path(found).absolute()
    version = _wanted_version(name, version)
    folder = cache_folder() / "tools" / downloads.conda_platform() / f"{_TOOLS[name].package}-{version}"
    try:
        if not _is_whole(folder / name):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):
                if not _is_whole(folder / name):  # another run may have fetched it while we waited
                    progress(f"downloading {_TOOLS[name].package} {version}")
                    _fetch(name, version, folder)
    except downloads.DownloadError as error:
        raise CannotTell(f"cannot get {name} {version}: {error}; set {variable} to use your own copy") from None
    except OSError as error:
        problem = f"cannot keep {name} in {cache_folder()}: {error.strerror or error}"
        raise CannotTell(f"{problem}; set PODCONFORM_CACHE to another folder") from None
    return folder / name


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
    if name == "etcd" and downloads.conda_platform() != "linux-64":
        version = version or _BUNDLED_ETCD
    version = (version or _TOOLS[name].default_version).removeprefix("v")
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){0,2}", version):
        raise CannotTell(f"{version!r} is not a version of {name}; write it like {_TOOLS[name].default_version}")
    return version


def _sizes(folder: Path) -> dict[str, int]:
    try:
        return dict(json.loads((folder / _SIZES).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _is_whole(program: Path) -> bool:
    return program.is_file() and _sizes(program.parent).get(program.name) == program.stat().st_size


def _fetch(name: str, version: str, folder: Path) -> None:
    """Programs arrive by rename, so one that another run is using stays intact. Their sizes are written last."""
    package = _TOOLS[name].package
    staging = Path(f"{folder}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        programs = _download(name, version, staging)
        if not (programs / name).is_file():
            raise downloads.DownloadError(f"the package {package} holds no {name}")
        folder.mkdir(exist_ok=True)
        sizes = _sizes(folder)
        for program, entry in _TOOLS.items():
            if entry.package == package and (programs / program).is_file():
                (programs / program).chmod(0o755)
                sizes[program] = (programs / program).replace(folder / program).stat().st_size
        (folder / _SIZES).write_text(json.dumps(sizes))
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _download(name: str, version: str, staging: Path) -> Path:
    """From conda-forge, or where that has no build for this platform, from the program's makers."""
    try:
        return downloads.from_conda(_TOOLS[name].package, version, staging)
    except downloads.NotOffered:
        if name == "kind":
            return downloads.kind_release(version, staging)
        if name == "kubectl" or (name.startswith("kube-") and downloads.conda_platform().startswith("linux")):
            return downloads.kubernetes_release(name, version, staging)
        if name == "kube-apiserver":
            return downloads.envtest_release(name, version, staging)
        if (name, version) == ("etcd", _BUNDLED_ETCD):
            return downloads.envtest_release(name, _ETCD_BUNDLE, staging)
        raise
