"""The ten groups of the first release, with all the checks that they have now, against that release's own time."""

import compileall
import subprocess
import sysconfig
import venv
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.time_to_verdict import seconds_to_pass

_RELEASE = "3f388f7"
_ROOT = Path(__file__).resolve().parent.parent
_SOURCES = ("e2e", "fixtures", "webhook")
_TEN_GROUPS = "not (valid-output or other-requests or repeatability)"


def measure(folder: Path) -> Iterator[Figure]:
    released = _install_release(folder)
    for root in (_ROOT, folder):  # an installed package has its bytecode
        for source in _SOURCES:
            compileall.compile_dir(root / source, quiet=1)
    run = ("-m", "podconform", "run", "--provider=embedded", f"--out={folder / 'reports'}")
    then, now = seconds_to_pass(*run, python=released), seconds_to_pass(*run, "-k", _TEN_GROUPS)
    yield Figure(f"ten groups / the same at {_RELEASE}", now / then, 0.6, f"{now:.1f} s / {then:.1f} s")


def _install_release(folder: Path) -> Path:
    """A Python that imports the release's code, and our dependencies. This needs the project's git history."""
    archive = subprocess.check_output(["git", "archive", _RELEASE, *_SOURCES], cwd=_ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    venv.create(folder / "venv", symlinks=True)
    paths = [*(str(folder / source) for source in _SOURCES), sysconfig.get_path("purelib")]
    (Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"})) / "release.pth").write_text(
        "\n".join(paths)
    )
    return folder / "venv/bin/python"
