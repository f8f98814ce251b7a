"""A volume's files on disk, laid out and replaced as the kubelet does."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

_DATA = "..data"


def write_atomically(folder: Path, files: Mapping[str, bytes]) -> None:
    """Each name is a link through `..data`, so one rename replaces every file at once."""
    folder.mkdir(parents=True, exist_ok=True)
    fresh = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for path, content in files.items():
        (fresh / path).parent.mkdir(parents=True, exist_ok=True)
        (fresh / path).write_bytes(content)
    (folder / "..data_tmp").symlink_to(fresh.name)
    (folder / "..data_tmp").replace(folder / _DATA)

    names = {Path(path).parts[0] for path in files}
    for name in names:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(Path(_DATA, name))
    for entry in folder.iterdir():
        if entry.is_symlink() and entry.name not in {_DATA, *names}:
            entry.unlink()
        elif entry.name.startswith("..") and entry.name not in (_DATA, fresh.name):
            shutil.rmtree(entry)
