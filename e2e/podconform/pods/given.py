"""The pods of `--pod`: from files, folders and standard input, each only once."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from podconform.common.documents import MAX_MANIFEST_BYTES, NotYaml
from podconform.common.errors import CannotTell
from podconform.common.free_text import register_name
from podconform.common.input_text import STDIN, read_utf8
from podconform.common.manifests import manifest_files_below
from podconform.common.objects import Json, dig, labels_of
from podconform.common.redaction import register_object
from podconform.common.text import abridged, listed_under, one_line
from podconform.pods.diff import canonical_pod
from podconform.pods.files import NO_POD, Found, pods_in

MAX_PODS = 5_000
MAX_POD_BYTES = 16 * 2**20
# What tells the pods and revisions of one workload apart.
_CONTROLLERS_LABELS = {
    *("pod-template-hash", "pod-template-generation", "controller-revision-hash"),
    *("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"),
    *(prefix + key for prefix in ("", "batch.kubernetes.io/") for key in ("controller-uid", "job-name")),
}


class GivenPods(Mapping[str, Json]):
    """By the words that name them. They are kept as text, which takes a tenth of the memory."""

    def __init__(self, pods: Mapping[str, Json] | None = None) -> None:
        self.texts = {name: json.dumps(pod) for name, pod in (pods or {}).items()}
        self.groups = {name: {name} for name in self.texts}  # the names of the pods of each `--pod`, by its paths
        self.admitted: set[str] = set()  # the names of those that a cluster had stored, and so may have mutated
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def __getitem__(self, name: str) -> Json:
        pod: Json = json.loads(self.texts[name])
        return pod

    def __iter__(self) -> Iterator[str]:
        return iter(self.texts)

    def __len__(self) -> int:
        return len(self.texts)


def named_pods(flags: Sequence[Sequence[str]]) -> GivenPods:
    """`flags` has the paths of each `--pod`."""
    reader = _Reader()
    for paths in flags:
        reader.add_group([STDIN if path == "-" else Path(path) for path in paths])
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self._given = GivenPods()
        self._names: dict[bytes, str] = {}  # by what makes a pod differ
        self._files: dict[Path, set[str]] = {}  # the names of their pods
        self._found = self._bytes = 0
        self._left_out: list[str] = []
        self._unknown: list[str] = []

    def add_group(self, paths: Sequence[Path]) -> None:
        names: set[str] = set()
        earlier = len(self._left_out)
        for path in paths:
            is_folder = path is not STDIN and path.is_dir()
            for file in manifest_files_below(path) if is_folder else [path]:
                if file not in self._files:
                    self._files[file] = self._read(file, among_others=is_folder or len(paths) > 1)
                names |= self._files[file]
        words = abridged(list(map(str, paths)))
        if not names:
            nothing = f"{words} {'hold' if paths[1:] else 'holds'} {NO_POD}"
            raise CannotTell(next(iter(self._left_out[earlier:]), nothing))
        self._given.groups.setdefault(words, set()).update(names)

    def finish(self) -> GivenPods:
        given = self._given
        for pod in given.values():  # only now, so that input past a limit is refused sooner
            register_object(pod)  # a webhook or the API server may quote it
        if self._found > len(given):
            given.notes.append(f"--pod gave {self._found} pods, of which {len(given)} differ.")
        if empty := [str(file) for file, names in self._files.items() if not names]:
            given.notes.append(f"No pod was taken from {abridged(empty)}.")
        if given.admitted:
            given.notes.append("Pods from a cluster may be mutated already; their workloads' templates are not.")
        headings = "Not tested, as no whole pod could be read:", "Unknown fields:"
        for heading, lines in zip(headings, (self._left_out, self._unknown), strict=True):
            given.warnings += [listed_under(heading, [one_line(line, 600) for line in lines])] if lines else []
        return given

    def _read(self, file: Path, *, among_others: bool) -> set[str]:
        register_name(str(file))
        pods = pods_in(file, among_others=among_others)
        try:
            first = list(islice(pods, 2))
            if len(first) == 1:
                first = [first[0]._replace(title=f"the pod in {file}")]
            return {name for found in chain(first, pods) if (name := self._add(found))}
        except NotYaml as error:
            if not among_others or file is STDIN or not file.is_file():  # a pipe cannot be read again
                raise
            data = read_utf8(file, MAX_MANIFEST_BYTES)
            is_template, has_containers = b"{{" in data, bool(re.search(rb"(?i)containers", data))
            if has_containers and not is_template:
                raise
            if has_containers or not is_template:  # a chart has many templates of other things
                self._left_out.append(str(error))
            return set()

    def _add(self, found: Found) -> str:
        """The name under which it, or a pod like it, is sent."""
        if not found.pod:
            self._left_out += found.problems
            return ""
        self._found += 1
        if (likeness := _likeness(found.pod)) not in self._names:
            self._unknown += found.problems
            texts = self._given.texts
            name = f"{found.title}, pod {self._found}" if found.title in texts else found.title  # all on one line
            register_name(name)
            if found.was_admitted:
                self._given.admitted.add(name)
            self._names[likeness], texts[name] = name, json.dumps(found.pod, separators=(",", ":"))
            self._bytes += len(texts[name])
            if len(texts) > MAX_PODS or self._bytes > MAX_POD_BYTES:
                limit = f"{MAX_PODS:,} pods that differ, or {MAX_POD_BYTES // 2**20} MiB of them"
                raise CannotTell(f"--pod gave more than the limit of {limit}; give a part, such as one namespace")
        return self._names[likeness]


def _likeness(pod: Json) -> bytes:
    """The same for pods that differ only in their names."""
    pod = canonical_pod(pod)
    metadata = pod.setdefault("metadata", {})
    if dig(pod, "spec", "hostname", default="") == metadata.pop("name", None):
        del pod["spec"]["hostname"]
    metadata.pop("generateName", None)
    metadata["labels"] = {key: "" if key in _CONTROLLERS_LABELS else value for key, value in labels_of(pod).items()}
    metadata["labels"].pop("pod-template-hash", None)  # or a ReplicaSet would differ from its Deployment
    return hashlib.sha256(json.dumps(pod, sort_keys=True).encode()).digest()
