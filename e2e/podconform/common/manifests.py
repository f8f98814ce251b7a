"""Kubernetes objects from users' files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from podconform.common.documents import Document, read_documents
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig
from podconform.common.redaction import register_object

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_SUFFIXES = (".yaml", ".yml", ".json")


def is_kustomize_folder(path: Path) -> bool:
    return any((path / name).is_file() for name in KUSTOMIZATIONS)


def manifest_files(path: Path) -> list[Path]:
    """A file itself, or those of a folder that `kubectl apply --filename` reads."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.glob("*") if file.suffix in _SUFFIXES and file.is_file())


def manifest_files_below(folder: Path) -> Iterator[Path]:
    """As `kubectl apply --recursive` reads them, but not in hidden folders such as `.git`."""

    def refuse(error: OSError) -> NoReturn:
        raise CannotTell(f"cannot read {error.filename}: {error.strerror}")

    for parent, folders, _ in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from manifest_files(Path(parent))


def is_object(value: object) -> bool:
    identity = dig(value, "apiVersion"), dig(value, "kind"), dig(value, "metadata", "name")
    return all(isinstance(part, str) for part in identity)


def read_objects(path: Path, *, repeated_keys: bool = False) -> Iterator[Json]:
    for document in read_documents(path, repeated_keys=repeated_keys):
        kind, items = dig(document.value, "kind"), dig(document.value, "items")
        for obj in items if str(kind).endswith("List") and isinstance(items, list) else [document.value]:
            if path.name in KUSTOMIZATIONS:
                raise CannotTell(f"{document.where()}: this is a kustomization; name its folder under `kustomize`")
            yield checked_object(obj, document)


def checked_object(obj: Any, document: Document) -> Json:
    if not is_object(obj):
        raise CannotTell(f"{document.where()}: an object needs apiVersion, kind, metadata.name")
    for key, shape, words in ("namespace", str, "text"), ("annotations", dict, "a map"):
        if not isinstance(dig(obj, "metadata", key, default=shape()), shape):
            raise CannotTell(f"{document.where()}: metadata.{key} must be {words}")
    register_object(obj)
    return dict(obj)
