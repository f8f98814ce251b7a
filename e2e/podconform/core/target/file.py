"""Reads a target file. Every error names the file, the line and the key."""

import importlib.util
import os
import re
import tarfile
from pathlib import Path

from podconform.core.documents import Location, read_documents
from podconform.core.errors import CannotTell
from podconform.core.extensions import EXTENSIONS
from podconform.core.images import Build, Image
from podconform.core.objects import Json, dig, merge_values
from podconform.core.pods.files import read_pods
from podconform.core.pods.ownership import parse_pointer, reorder
from podconform.core.pods.schema import builtin_schema
from podconform.core.target import placeholders
from podconform.core.target.model import Chart, Exclusion, Target, Variant
from podconform.core.target.validation import misspellings, misspelt_step, problems, suggestion
from podconform.core.versions import GATES, Feature

_PACKAGE = "package:"


def locate(reference: str, folder: Path) -> Path:
    """A path relative to `folder`, or `package:NAME/PATH` inside an installed package, which is not imported."""
    if not reference.startswith(_PACKAGE):
        return (folder / reference).resolve()
    package, _, inside = reference.removeprefix(_PACKAGE).partition("/")
    spec = importlib.util.find_spec(package) if package.isidentifier() and package != "__main__" else None
    if not spec or not spec.submodule_search_locations:
        raise CannotTell(f"no Python package {package!r} is installed")
    return Path(spec.submodule_search_locations[0], inside).resolve()


def load_target(path: Path) -> Target:
    file = _TargetFile(path)
    data = file.data
    chart = Chart(data["chart"], data.get("values", {}), data.get("chartVersion", ""))
    return Target(
        name=data["name"],
        files=tuple(file.files),
        chart=chart,
        images={name: _image(name, image) for name, image in data.get("images", {}).items()},
        features=frozenset({*GATES, *map(Feature, data.get("features", []))}),
        owns=(*data["owns"], *map(reorder, data.get("reorders", []))),
        namespace_labels=data.get("namespaceLabels", {}),
        manifests=tuple(data.get("manifests", [])),
        mutated_pods=tuple(data["pods"]["mutated"]),
        untouched_pods=tuple(data["pods"].get("untouched", [])),
        unseen_pods=tuple(data["pods"].get("unseen", [])),
        exclusions=tuple(
            Exclusion(entry.get("namespaceLabels", {}), entry.get("podLabels", {}))
            for entry in data.get("exclusions", [])
        ),
        variants={Variant(name): values for name, values in data.get("variants", {}).items()},
        upgrade_from={
            name: Chart(old["chart"], merge_values(chart.values, old.get("values", {})), old.get("chartVersion", ""))
            for name, old in data.get("upgradeFrom", {}).items()
        },
        checks=tuple(data.get("checks", [])),
    )


def _image(name: str, image: Json) -> Image:
    build = image.get("build")
    return Image(
        repository=image.get("repository", f"podconform.local/{name}"),
        tag=image.get("tag"),
        build=build and Build(build["context"], build["dockerfile"], build.get("wheels")),
        programs={program: tuple(command) for program, command in image.get("programs", {}).items()},
    )


def _still_inherited(base: Json, own: Json) -> Json:
    """A new chart drops the base's chartVersion, and a new build or tag drops the base's build and tag."""
    kept = merge_values(base)
    if "chart" in own:
        kept.pop("chartVersion", None)
    for name, image in own.get("images", {}).items():
        if "build" in image or "tag" in image:
            for key in ("build", "tag"):
                dig(kept, "images", name, default={}).pop(key, None)
    return kept


class _TargetFile:
    """One file's data, validated, with the files that it names read, laid over the file that it extends."""

    def __init__(self, path: Path, extended_by: tuple[Path, ...] = ()) -> None:
        documents = read_documents(path)
        if len(documents) != 1:
            raise CannotTell(f"{path} must hold one target, and holds {len(documents)}")
        self._path, self._document = path, documents[0]
        self.files = [path.resolve()]
        own = self._document.value
        for at, problem in problems(own):
            raise self._error(at, problem)

        inherited: Json = {}
        if "extends" in own:
            chain = (*extended_by, path.resolve())
            if (base_path := self._file(own["extends"], "extends")) in chain:
                raise self._error(("extends",), "leads back to this file")
            base = _TargetFile(base_path, chain)
            inherited = base.data
            self.files += base.files
        self.data: Json = merge_values(_still_inherited(inherited, own), self._resolved(merge_values(own)))
        if "chartVersion" in own and isinstance(self.data["chart"], Path):
            raise self._error(("chartVersion",), "is for a chart that helm pulls, and this one is local")
        self._check_pointers(own)
        self._check_images(own)
        self._check_placeholders(own)

    def _resolved(self, data: Json) -> Json:
        if "chart" in data:
            data["chart"] = self._chart(data["chart"], "chart")
        for name, old in data.get("upgradeFrom", {}).items():
            old["chart"] = self._chart(old["chart"], "upgradeFrom", name, "chart")
        for name, image in data.get("images", {}).items():
            self._resolve_image(image, "images", name)
        if "checks" in data:
            data["checks"] = [self._checks(reference, index) for index, reference in enumerate(data["checks"])]
        if "manifests" in data:
            data["manifests"] = [obj for i, name in enumerate(data["manifests"]) for obj in self._objects(name, i)]
        for role, entries in data.get("pods", {}).items():
            data["pods"][role] = [pod for i, entry in enumerate(entries) for pod in self._pods(entry, "pods", role, i)]
        return data

    def _chart(self, reference: str, *at: str) -> Path | str:
        if re.match("(oci|https?)://", reference):
            return reference
        path = self._existing(reference, *at)
        if path.is_dir() and not (path / "Chart.yaml").is_file():
            raise self._error(at, f"names {reference}, which has no Chart.yaml")
        if not path.is_dir() and not (path.is_file() and os.access(path, os.R_OK) and tarfile.is_tarfile(path)):
            raise self._error(at, f"names {reference}, which is neither a chart's folder nor its archive")
        return path

    def _resolve_image(self, image: Json, *at: str) -> None:
        if build := image.get("build"):
            build.setdefault("dockerfile", f"{build['context']}/Dockerfile")
            for key in sorted(build):
                build[key] = (self._existing if key == "context" else self._file)(build[key], *at, "build", key)
        for program, command in image.get("programs", {}).items():
            for index, word in enumerate(command):
                if word.startswith(("./", "../", _PACKAGE)):
                    command[index] = str(self._existing(word, *at, "programs", program, index))
                elif index and not word.startswith("/") and os.path.isfile(self._path.parent / word):  # noqa: PTH113
                    raise self._error((*at, "programs", program, index), f"must be ./{word}: it runs in another folder")

    def _checks(self, reference: str, index: int) -> Path:
        path = self._existing(reference, "checks", index)
        self.files.pop()  # the digest takes only its sources, as the folder may hold reports too
        return path

    def _objects(self, reference: str, index: int) -> list[Json]:
        path = self._file(reference, "manifests", index)
        objects = []
        for document in read_documents(path):
            is_list = dig(document.value, "kind") == "List" and isinstance(dig(document.value, "items"), list)
            for obj in document.value["items"] if is_list else [document.value]:
                identity = dig(obj, "apiVersion"), dig(obj, "kind"), dig(obj, "metadata", "name")
                if not all(isinstance(part, str) for part in identity):
                    raise CannotTell(f"{path}:{document.line_of(())}: an object needs apiVersion, kind, metadata.name")
                kept = {
                    key: value for key, value in obj["metadata"].items() if key in ("name", "labels", "annotations")
                }
                objects.append(obj | {"metadata": kept})
        if not objects:
            raise self._error(("manifests", index), f"names {reference}, which holds no object")
        return objects

    def _pods(self, entry: str | Json, *at: str | int) -> list[Json]:
        if isinstance(entry, str):
            return read_pods(self._file(entry, *at))
        for inside, problem in builtin_schema().mismatches(entry):
            raise self._error((*at, *inside), problem)
        for inside, meant in misspellings(entry):
            raise self._error((*at, *inside), f"is not a field of a pod; did you mean {meant}?")
        return [entry]

    def _check_pointers(self, own: Json) -> None:
        for key, read in (("owns", str), ("reorders", reorder)):
            for index, pointer in enumerate(own.get(key, [])):
                try:
                    steps = parse_pointer(read(pointer))
                except CannotTell as error:
                    raise self._error((key, index), f"is wrong: {error}") from None
                if meant := misspelt_step(steps):
                    raise self._error((key, index), f"names no field of a pod; did you mean {meant}?")

    def _check_images(self, own: Json) -> None:
        for name in own.get("images", {}):
            image = self.data["images"][name]
            if "build" not in image and not ("repository" in image and "tag" in image):
                raise self._error(("images", name), "needs `build`, or `repository` and `tag`")

    def _check_placeholders(self, own: Json) -> None:
        known = placeholders.of_images([*self.data.get("images", {}), placeholders.KUBE_SCHEDULER])
        known.update(*(each.placeholders for each in EXTENSIONS if each.feature in self.data.get("features", [])))
        for at, name in placeholders.used_in({key: own.get(key) for key in ("values", "variants", "upgradeFrom")}):
            tls = {placeholders.TLS_SECRET_NAME, placeholders.TLS_CA_BUNDLE}
            allowed = known | tls if at[:2] == ("variants", Variant.OWN_SECRET) else known
            if name not in allowed:
                raise self._error(at, f"uses the unknown placeholder {name!r}; {suggestion(name, allowed)}")

    def _file(self, reference: str, *at: str | int) -> Path:
        if not (path := self._existing(reference, *at)).is_file():
            raise self._error(at, f"names {reference!r}, which is not a file")
        return path

    def _existing(self, reference: str, *at: str | int) -> Path:
        try:
            path = locate(reference, self._path.parent)
            path.stat()
        except (CannotTell, OSError, ValueError, RuntimeError) as error:
            cause = getattr(error, "strerror", error)
            raise self._error(at, f"names {reference!r}, which cannot be opened: {cause}") from None
        self.files.append(path)
        return path

    def _error(self, at: Location, problem: str) -> CannotTell:
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in at).removeprefix(".")
        return CannotTell(f"{self._path}:{self._document.line_of(at)}: {key or 'the target'} {problem}")
