"""Reads a target file. Every error names the file, the line and the key."""

import importlib.util
import os
import re
import tarfile
from pathlib import Path

from podconform.common.catalogue import EXTENSIONS
from podconform.common.documents import Location, read_documents
from podconform.common.errors import CannotTell
from podconform.common.manifests import is_kustomize_folder, manifest_files, read_objects
from podconform.common.objects import Json, dig, merge_values
from podconform.common.redaction import register_object
from podconform.common.versions import GATES, Feature
from podconform.pods.files import read_pods
from podconform.pods.ownership import parse_pointer, reorder
from podconform.pods.schema import builtin_schema
from podconform.pods.spelling import unknown_fields
from podconform.target import placeholders, waivers
from podconform.target.model import (
    Build,
    Chart,
    Exclusion,
    Image,
    PlainSource,
    Prerequisite,
    Source,
    Target,
    Triggers,
    Variant,
)
from podconform.target.overrides import Overrides, read_values
from podconform.target.validation import misspelt_step, problems, suggestion

_PACKAGE = "package:"
_SOURCES = ("chart", "kustomize", "files")
_FOR_CHARTS = ("chartVersion", "values", "valuesFiles", "upgradeFrom")
_WITH_VALUES = ("values", "variants", "upgradeFrom", "prerequisites")
_REMOTE = re.compile("(oci|https?)://")


def locate(reference: str, folder: Path) -> Path:
    """A path relative to `folder`, or `package:NAME/PATH` inside an installed package, which is not imported."""
    if not reference.startswith(_PACKAGE):
        return (folder / reference).resolve()
    package, _, inside = reference.removeprefix(_PACKAGE).partition("/")
    spec = importlib.util.find_spec(package) if package.isidentifier() and package != "__main__" else None
    if not spec or not spec.submodule_search_locations:
        raise CannotTell(f"no Python package {package!r} is installed")
    return Path(spec.submodule_search_locations[0], inside).resolve()


def source_key(reference: str, folder: Path) -> str:
    """Which of `chart`, `kustomize` and `files` takes this reference."""
    if _REMOTE.match(reference):
        return "chart"
    path = locate(reference, folder)
    if (path / "Chart.yaml").is_file() or path.name.endswith((".tgz", ".tar.gz")):
        return "chart"
    return "kustomize" if is_kustomize_folder(path) else "files"


def load_target(path: Path, overrides: Overrides | None = None) -> Target:
    file = _TargetFile(path)
    file.finish(overrides := overrides or Overrides())
    data = file.data
    source = _source(data)
    chart = source if isinstance(source, Chart) else Chart("", {})
    first, *more = _triggers(data)
    return Target(
        name=data["name"],
        files=tuple(file.files),
        chart=chart,
        images={name: _image(name, image) for name, image in data.get("images", {}).items()},
        features=frozenset({*GATES, *map(Feature, data.get("features", []))}),
        owns=(*data["owns"], *map(reorder, data.get("reorders", []))),
        namespace_labels=first.namespace_labels,
        manifests=tuple(data.get("manifests", [])),
        mutated_pods=first.mutated,
        untouched_pods=first.untouched,
        unseen_pods=tuple(pod for pod, _ in data["pods"].get("unseen", [])),
        more_triggers=tuple(more),
        exclusions=tuple(
            Exclusion(entry.get("namespaceLabels", {}), entry.get("podLabels", {}))
            for entry in data.get("exclusions", [])
        ),
        variants={Variant(name): values for name, values in data.get("variants", {}).items()},
        upgrade_from={
            name: Chart(old["chart"], merge_values(chart.values, old.get("values", {})), old.get("chartVersion", ""))
            for name, old in data.get("upgradeFrom", {}).items()
        },
        checks=tuple(dict.fromkeys(data["checks"])),
        waivers={name: waivers.read(entry) for name, entry in data.get("waivers", {}).items()},
        denies=tuple(data.get("denies", [])),
        client_certificate=data.get("clientCertificate", False),
        has_overridden_values=overrides.has_values,
        warnings=tuple(file.warnings),
        plain=source if isinstance(source, PlainSource) else None,
        namespace=data.get("namespace", ""),
        prerequisites=tuple(
            Prerequisite(entry.get("name", f"prerequisite-{number}"), _source(entry), entry.get("namespace", ""))
            for number, entry in enumerate(data.get("prerequisites", []), start=1)
        ),
    )


def _triggers(data: Json) -> list[Triggers]:
    """By the labels of their namespace. Those with the first mutated pod come first."""
    groups: dict[frozenset[tuple[str, str]], dict[str, list[Json]]] = {}
    for role in ("mutated", "untouched"):
        for pod, own in data["pods"].get(role, []):
            labels = data.get("namespaceLabels", {}) if own is None else own
            groups.setdefault(frozenset(labels.items()), {"mutated": [], "untouched": []})[role].append(pod)
    return [
        Triggers(dict(sorted(key)), tuple(pods["mutated"]), tuple(pods["untouched"])) for key, pods in groups.items()
    ]


def _source(data: Json) -> Source:
    if "chart" in data:
        return Chart(data["chart"], data.get("values", {}), data.get("chartVersion", ""))
    return PlainSource(data.get("kustomize"), tuple(data.get("files", [])))


def _image(name: str, image: Json) -> Image:
    build = image.get("build")
    return Image(
        repository=image.get("repository", f"podconform.local/{name}"),
        tag=image.get("tag"),
        build=build and Build(build["context"], build["dockerfile"], build.get("wheels")),
        programs={program: tuple(command) for program, command in image.get("programs", {}).items()},
        replaces=image.get("replaces", ""),
        files=image.get("files", {}),
    )


def _still_inherited(base: Json, own: Json) -> Json:
    """A new source drops the base's, with what only that can use. A new build or tag drops the base's build and tag."""
    kept = merge_values(base)
    if own.keys() & _SOURCES:
        for key in (*_SOURCES, *(["chartVersion"] if "chart" in own else [*_FOR_CHARTS, "variants"])):
            kept.pop(key, None)
    for name in own.get("waivers", {}):  # a waiver is replaced whole
        kept.get("waivers", {}).pop(name, None)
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
        self.warnings: list[str] = []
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
            self.warnings += base.warnings
        self.data: Json = merge_values(_still_inherited(inherited, own), self._resolved(merge_values(own)))
        self._check_source(own, self.data)
        self._check_pointers(own)
        self._check_dates(own)
        self._check_images(own)
        self._check_placeholders(own)

    def finish(self, overrides: Overrides) -> None:
        """For the file that the user named, and not for those that it extends."""
        self.data["checks"] = [*self.data.get("checks", []), *overrides.checks]
        if overrides.has_values:
            if "chart" not in self.data:
                raise CannotTell(f"--values and --set are for a chart, and {self._path} names none")
            self.data["values"] = overrides.laid_over(self.data.get("values", {}))
        self._check_placeholders({"values": self.data.get("values")})  # with those from files and flags
        if not self.data["checks"]:  # the ids of a user's checks are known only once they are collected
            for name, problem in waivers.problems(self.data.get("waivers", {})):
                raise self._error(("waivers", name), problem)

    def _resolved(self, data: Json) -> Json:
        if names := data.pop("valuesFiles", []):
            read = [read_values(self._file(name, "valuesFiles", index)) for index, name in enumerate(names)]
            data["values"] = merge_values(*read, data.get("values", {}))
        self._resolve_source(data)
        if "prerequisites" in data:
            data["prerequisites"] = [self._prerequisite(entry, i) for i, entry in enumerate(data["prerequisites"])]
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

    def _resolve_source(self, data: Json, *at: str | int) -> None:
        if len(given := [key for key in data if key in _SOURCES]) > 1:
            raise self._error((*at, given[1]), f"cannot stand beside `{given[0]}`; name one source")
        if "chart" in data:
            data["chart"] = self._chart(data["chart"], *at, "chart")
        if "kustomize" in data:
            data["kustomize"] = self._kustomize(data["kustomize"], *at, "kustomize")
        if "files" in data:
            named = [file for i, name in enumerate(data["files"]) for file in self._manifests(name, *at, "files", i)]
            data["files"] = list(dict.fromkeys(named))

    def _check_source(self, own: Json, data: Json, *at: str | int) -> None:
        if not data.keys() & _SOURCES:
            raise self._error((*at, "chart"), "is missing; name a chart, or `kustomize` or `files` in its place")
        if "chart" not in data:
            for key in (key for key in _FOR_CHARTS if own.get(key)):
                raise self._error((*at, key), "is only for a `chart`")
            for name, values in own.get("variants", {}).items():
                if values or name not in (Variant.FAIL_CLOSED, Variant.CERT_MANAGER):
                    hint = "with no chart, only `fail-closed: {}` and `cert-manager: {}` can say how it is shipped"
                    raise self._error(("variants", name), f"is only for a `chart`; {hint}")
        elif "chartVersion" in own and isinstance(data["chart"], Path):
            raise self._error((*at, "chartVersion"), "is for a chart that helm pulls, and this one is local")

    def _prerequisite(self, entry: str | Json, index: int) -> Json:
        if isinstance(entry, str):
            if not _REMOTE.match(entry):
                self._existing(entry, "prerequisites", index)
                self.files.pop()
            key = source_key(entry, self._path.parent)
            entry = {key: [entry] if key == "files" else entry}
        self._resolve_source(entry, "prerequisites", index)
        self._check_source(entry, entry, "prerequisites", index)
        return entry

    def _kustomize(self, reference: str, *at: str | int) -> Path:
        if not is_kustomize_folder(path := self._existing(reference, *at)):
            raise self._error(at, f"names {reference}, which is not a folder with a kustomization.yaml")
        self.files.pop()  # the digest takes what it renders, as its bases lie elsewhere
        return path

    def _manifests(self, reference: str, *at: str | int) -> list[Path]:
        path = self._existing(reference, *at)
        if (key := source_key(reference, self._path.parent)) != "files":
            raise self._error(at, f"names {reference}, which belongs under `{key}`")
        files = self.files[-1:] = manifest_files(path)
        if not [obj for file in files for obj in read_objects(file, repeated_keys=True)]:
            raise self._error(at, f"names {reference}, which holds no object")
        return files

    def _chart(self, reference: str, *at: str | int) -> Path | str:
        if _REMOTE.match(reference):
            return reference
        path = self._existing(reference, *at)
        if path.is_dir() and not (path / "Chart.yaml").is_file():
            hint = "; name a Kustomize folder under `kustomize`" if is_kustomize_folder(path) else ""
            raise self._error(at, f"names {reference}, which has no Chart.yaml{hint}")
        if not path.is_dir() and not (path.is_file() and os.access(path, os.R_OK) and tarfile.is_tarfile(path)):
            raise self._error(at, f"names {reference}, which is neither a chart's folder nor its archive")
        return path

    def _resolve_image(self, image: Json, *at: str) -> None:
        if build := image.get("build"):
            build.setdefault("dockerfile", f"{build['context']}/Dockerfile")
            for key in sorted(build):
                build[key] = (self._existing if key == "context" else self._file)(build[key], *at, "build", key)
        for path, local in image.get("files", {}).items():
            image["files"][path] = self._existing(local, *at, "files", path)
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
        for obj in read_objects(path):
            kept = {key: value for key, value in obj["metadata"].items() if key in ("name", "labels", "annotations")}
            objects.append(obj | {"metadata": kept})
        if not objects:
            raise self._error(("manifests", index), f"names {reference}, which holds no object")
        return objects

    def _pods(self, entry: str | Json, *at: str | int) -> list[tuple[Json, Json | None]]:
        """Each with the labels of its own namespace, if it has any."""
        if isinstance(entry, str) or not entry.keys() & {"pod", "namespaceLabels"}:
            return [(pod, None) for pod in self._pods_in(entry, *at)]
        if at[1] == "unseen":
            raise self._error(at, "cannot have a namespace of its own; name such labels under `exclusions`")
        if entry.keys() != {"pod", "namespaceLabels"}:
            raise self._error(at, "needs `pod` and `namespaceLabels`, and nothing beside them")
        return [(pod, entry["namespaceLabels"]) for pod in self._pods_in(entry["pod"], *at, "pod")]

    def _pods_in(self, entry: str | Json, *at: str | int) -> list[Json]:
        if isinstance(entry, str):
            return read_pods(self._file(entry, *at), self.warnings)
        register_object(entry)
        for inside, problem in builtin_schema().mismatches(entry):
            raise self._error((*at, *inside), problem)
        for field in unknown_fields(entry):
            error = self._error((*at, *field.at), str(field))
            if field.is_slip:
                raise error
            self.warnings.append(str(error))
        return [entry]

    def _check_pointers(self, own: Json) -> None:
        of_waivers = [("waivers", name, "fields") for name in own.get("waivers", {})]
        for at in (("owns",), ("reorders",), *of_waivers):
            for index, pointer in enumerate(dig(own, *at, default=[])):
                try:
                    steps = parse_pointer(reorder(pointer) if at == ("reorders",) else pointer)
                except CannotTell as error:
                    raise self._error((*at, index), f"is wrong: {error}") from None
                if meant := misspelt_step(steps):
                    raise self._error((*at, index), f"names no field of a pod; did you mean {meant}?")

    def _check_dates(self, own: Json) -> None:
        for name, entry in own.get("waivers", {}).items():
            try:
                waivers.read(entry)
            except ValueError as error:
                raise self._error(("waivers", name, "expires"), f"is not a date: {error}") from None

    def _check_images(self, own: Json) -> None:
        for name in own.get("images", {}):
            image = self.data["images"][name]
            if "build" not in image and not ("repository" in image and "tag" in image):
                raise self._error(("images", name), "needs `build`, or `repository` and `tag`")

    def _check_placeholders(self, own: Json) -> None:
        known = placeholders.of_images([*self.data.get("images", {}), placeholders.KUBE_SCHEDULER])
        known.update(*(each.placeholders for each in EXTENSIONS if each.feature in self.data.get("features", [])))
        for at, name in placeholders.used_in({key: own.get(key) for key in _WITH_VALUES}):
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
