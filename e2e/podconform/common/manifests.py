"""Kubernetes objects from users' files."""

from collections.abc import Iterator
from pathlib import Path

from podconform.common.documents import read_documents
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig
from podconform.common.redaction import register_object

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def is_kustomize_folder(path: Path) -> bool:
    return any((path / name).is_file() for name in KUSTOMIZATIONS)


def manifest_files(path: Path) -> list[Path]:
    """A file itself, or those of a folder that `kubectl apply --filename` reads."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.glob("*") if file.suffix in (".yaml", ".yml", ".json") and file.is_file())


def is_object(value: object) -> bool:
    identity = dig(value, "apiVersion"), dig(value, "kind"), dig(value, "metadata", "name")
    return all(isinstance(part, str) for part in identity)


def read_objects(path: Path, *, repeated_keys: bool = False) -> Iterator[Json]:
    for document in read_documents(path, repeated_keys=repeated_keys):
        kind, items = dig(document.value, "kind"), dig(document.value, "items")
        for obj in items if str(kind).endswith("List") and isinstance(items, list) else [document.value]:
            where = f"{path}:{document.line_of(())}"
            if path.name in KUSTOMIZATIONS:
                raise CannotTell(f"{where}: this is a kustomization; name its folder under `kustomize`")
            if not is_object(obj):
                raise CannotTell(f"{where}: an object needs apiVersion, kind, metadata.name")
            for key, shape, words in ("namespace", str, "text"), ("annotations", dict, "a map"):
                if not isinstance(dig(obj, "metadata", key, default=shape()), shape):
                    raise CannotTell(f"{where}: metadata.{key} must be {words}")
            register_object(obj)
            yield obj
