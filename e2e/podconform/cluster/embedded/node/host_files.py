"""Which of the host's files a container sees in place of its image: the system's, and what its command needs."""

import os
import re
import shutil
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/")
_SYSTEM = ("usr", "bin", "sbin", "lib*", "sys", "nix/store", "gnu/store", "snap", "home/linuxbrew/.linuxbrew")
# Not all of /etc, where k3s, pip and others keep credentials.
_ETC = (
    *("alternatives", "ld.so.*", "ld-musl*", "passwd", "group", "localtime", "timezone", "os-release"),
    *("mime.types", "protocols", "services", "java*", "perl", "php*", "python*"),
    *("ca-certificates", "crypto-policies", "pki/ca-trust", "pki/java"),
    *(f"{folder}/{name}" for folder in ("ssl", "pki/tls") for name in ("certs", "cert.pem", "openssl.cnf")),
)
# Beside the `bin` of an installation, such as a venv or a JDK. Not `share`: ~/.local/share holds keyrings.
_INSTALLED = ("lib", "lib64", "libexec", "conf", "pyvenv.cfg")
# These name a venv's own Python, and the sources of its editable installs.
_POINTERS = ("pyvenv.cfg", "lib/python*/site-packages/*.pth", "lib/python*/site-packages/__editable__*.py")


def system_files() -> set[Path]:
    patterns = [*_SYSTEM, *(f"etc/{pattern}" for pattern in _ETC)]
    return _with_links(path for pattern in patterns for path in _ROOT.glob(pattern))


def loaded_by(program: list[str]) -> set[Path]:
    """Never a whole home folder, so a script that lies directly in one gets only itself."""
    searched = [os.environ.get(name, "") for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")]
    folders = [*_existing(os.pathsep.join(searched).split(os.pathsep)), Path(site.getuserbase(), "bin")]
    if program[0] == sys.executable:
        folders += _existing(sys.path[1:])  # it begins with the working folder, which no program is given
    files = [file for word in program for file in _with_interpreter(word)]
    folders += [file.parent if file.is_file() else file for file in _with_links(files) if not _is_link_to_folder(file)]
    values = _existing(word.rpartition("=")[2] for word in program)
    node = [above / name for file in files for above in file.parents for name in ("node_modules", "package.json")]
    needed = _with_links([*files, *values, *node, *(path for folder in set(folders) for path in _installation(folder))])
    home = Path.home().resolve()
    return {path for path in needed if path.is_symlink() or not home.is_relative_to(path)}


def _existing(words: Iterable[str]) -> list[Path]:
    return [Path(word) for word in words if word.startswith("/") and os.path.exists(word)]  # noqa: PTH110 (never raises)


def _is_link_to_folder(path: Path) -> bool:
    return path.is_symlink() and path.is_dir()


def _with_interpreter(word: str) -> Iterator[Path]:
    """The file that a word names, as a path or on PATH, and those that its `#!` line names."""
    for file in _existing([shutil.which(word) or word]):
        yield file
        with suppress(OSError):
            if file.is_file():
                with file.open("rb") as content:
                    line = os.fsdecode(content.readline(256))
                if line.startswith("#!"):
                    yield from _existing(shutil.which(name) or name for name in line[2:].split())


def _installation(folder: Path) -> Iterator[Path]:
    yield folder
    if folder.name == "shims":  # of pyenv, asdf and the like, which start a program from beside it
        yield folder.parent
    elif folder.name == "bin":
        yield from (folder.parent / name for name in _INSTALLED)
        for pointer in (file for pattern in _POINTERS for file in folder.parent.glob(pattern)):
            with suppress(OSError):
                named = re.findall(r"(?:^|^home = |')(/[^'\n]+)", pointer.read_text(errors="replace"), re.MULTILINE)
                for path in _existing(named):
                    yield from [path, *(path.parent / name for name in _INSTALLED if path.name == "bin")]


def _with_links(paths: Iterable[Path]) -> set[Path]:
    """Each of these that exists, resolved, and every link on the way to it."""
    return {step for path in _existing(map(str, paths)) for step in _steps_to(path)}


def _steps_to(path: Path) -> list[Path]:
    links, here = [], _ROOT
    for part in path.parts[1:]:
        here = here.parent if part == ".." else here / part
        if here.is_symlink():
            *further, end = _steps_to(here.parent / here.readlink())
            links += [here, *further]
            here = end
    return [*links, here]
