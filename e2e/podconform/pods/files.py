"""The pods in a user's file, checked and ready to be created."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from podconform.common.documents import Document, Location, read_items
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig
from podconform.common.redaction import register_object
from podconform.pods.schema import builtin_schema
from podconform.pods.spelling import unknown_fields
from podconform.pods.templates import is_built_in, is_stored, made_by, remove_server_fields, templates_in
from podconform.pods.workloads import containers_of

NO_POD = "no Pod, and no workload with a pod template"


class Found(NamedTuple):
    title: str  # for messages
    pod: Json  # empty if it is only a part of one
    problems: list[str]  # its unknown fields, or why it is only a part
    was_admitted: bool = False


def read_pods(path: Path, warnings: list[str] | None = None) -> list[Json]:
    """Each Pod and each workload's template. Objects of other kinds are skipped."""
    pods = []
    for found in pods_in(path):
        if not found.pod:
            raise CannotTell(found.problems[0])
        register_object(found.pod)  # a webhook or the API server may quote it
        pods.append(found.pod)
        if warnings is not None:
            warnings += found.problems
    if not pods:
        raise CannotTell(f"{path} holds {NO_POD}")
    return pods


def pods_in(path: Path, *, among_others: bool = False) -> Iterator[Found]:
    """A custom workload's controller may fill its template in, and a file `among_others` may be a Kustomize patch."""
    for document in read_items(path):
        for template, at in templates_in(obj := document.value):
            document.expect_one_meaning(*at)
            may_be_a_part = among_others or bool(at and not is_built_in(obj))
            pod: Json = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {}}
            pod |= {key: template[key] for key in ("metadata", "spec") if template.get(key) is not None}
            unknown = list(_unknown_fields(template, document, at))
            if flaw := next(_flaws(pod, needs_images=may_be_a_part), None):
                problem = f"{document.where(*at, *flaw[0])}: {flaw[1]}"
                if not may_be_a_part:
                    raise CannotTell(problem, explanation=unknown)
                yield Found("", {}, [problem])
                continue
            was_admitted = is_stored(pod)
            remove_server_fields(pod)
            yield Found(_title(document, at), made_by(obj, pod) if at else pod, unknown, was_admitted)


def _title(document: Document, at: Location) -> str:
    names = (dig(document.value, "metadata", key) for key in ("namespace", "name"))
    name = "/".join(str(name) for name in names if name)
    return " ".join(filter(None, (str(document.value.get("kind") or "the pod"), name, f"({document.where(*at)})")))


def _unknown_fields(template: Json, document: Document, at: Location) -> Iterator[str]:
    """Raises CannotTell for a sure typo. An API server has dropped those from what it stored."""
    for field in unknown_fields({key: value for key, value in template.items() if key != "status"}):
        if len(field.at) == 1 and at and not (field.meant or is_built_in(document.value)):
            continue  # a custom workload's own key, such as `replicas`
        where = f"{document.where(*at, *field.at)}: {'.'.join(map(str, field.at))!r}"
        if field.is_slip and not is_stored(document.value):
            raise CannotTell(f"{where} {field}")
        yield f"{where} {field}"


def _flaws(pod: Json, *, needs_images: bool) -> Iterator[tuple[Location, str]]:
    """Take only the first: each test relies on those before it."""
    for location, problem in builtin_schema().mismatches(pod):
        yield location, f"{'.'.join(map(str, location))!r} {problem}"
    if not dig(pod, "spec", "containers"):
        yield ("spec",), "the pod has no containers"
    for index, container in enumerate(pod["spec"]["containers"]):
        if not container.get("name"):
            yield ("spec", "containers", index), "the container has no name"
    if needs_images and not all(container.get("image") for container in containers_of(pod)):
        yield ("spec",), "a container has no image"
