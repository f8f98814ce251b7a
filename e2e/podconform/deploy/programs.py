"""With no kubelet: which images of a source need a local program, and which can be left out."""

from collections.abc import Iterable, Iterator, Sequence

from podconform.cluster.embedded.programs import is_certgen, is_scheduler
from podconform.common.objects import Json, dig, labels_of, name_of, title_of
from podconform.common.selectors import matches, pod_selector_of
from podconform.pods.workloads import containers_of, pod_spec_of
from podconform.review.hooks import CONFIGURATION_KINDS
from podconform.target.model import Target, program_of, split_reference
from podconform.target.survey import pod_mutators


def left_out(objects: Sequence[Json], target: Target, *, is_prerequisite: bool = False) -> dict[str, list[Json]]:
    """The images with no programs that no needed pod has, each with its users."""
    needed = {c["image"] for obj in _needed(objects, is_prerequisite) for c in _containers_in(obj)}
    users: dict[str, list[Json]] = {}
    for obj in objects:
        for container in _containers_in(obj):
            name = name_in(target, image := container["image"])
            if image not in needed and not (name and target.images[name].programs) and not _is_provided(container):
                users.setdefault(image, []).append(obj)
    return users


def lacking(objects: Sequence[Json], target: Target, *, is_prerequisite: bool = False) -> Iterator[str]:
    """A line for each program that must be named."""
    idle = [obj for users in left_out(objects, target, is_prerequisite=is_prerequisite).values() for obj in users]
    for obj in (obj for obj in objects if obj not in idle):
        yield from advice_on_programs(title_of(obj), _containers_in(obj), target)


def advice_on_programs(owner: str, containers: Iterable[Json], target: Target) -> Iterator[str]:
    for container in (each for each in containers if not _is_provided(each)):
        image, program = container["image"], program_of(container)
        example = f"programs: {{{program}: [./bin/PROGRAM]}}"
        if not (name := name_in(target, image)):
            repository, tag = split_reference(image)
            entry = f'NAME: {{repository: {repository}, tag: "{tag}", {example}}}'
            yield f"{owner} has the image {image}. Add it to `images`, as in `{entry}`."
        elif program not in target.images[name].programs:
            yield f"{owner} runs {program}. Name its local command under `images.{name}.programs`, as in `{example}`."


def advice_on_unused(target: Target, images: Iterable[str]) -> str:
    """An image of the target that no pod uses was probably meant to take the place of an unknown one."""
    used = {name_in(target, image) for image in images}
    if not (names := [name for name in target.images if name not in used]):
        return ""
    unused = " or ".join(f"`images.{name}`" for name in names)
    if target.plain:
        return f"No pod uses {unused}. If that is this image, give its name in the objects as `replaces`."
    return f"No pod uses {unused}. If that is this image, `values` does not give it to the chart: check the key there."


def name_in(target: Target, reference: str) -> str:
    """Of the entry of `images`, if there is one."""
    repository, tag = split_reference(reference)
    named = [name for name, image in target.images.items() if image.repository == repository]
    return next((name for name in named if target.images[name].tag == tag), named[0] if named else "")


def _needed(objects: Sequence[Json], is_prerequisite: bool) -> Iterator[Json]:
    """The pods that the API server calls, and schedulers. If the objects do not show the mutator, any may make it."""
    clients = [dig(hook, "clientConfig") for o in objects if o["kind"] in CONFIGURATION_KINDS for hook in _hooks(o)]
    clients += [dig(obj, "spec", "conversion", "webhook", "clientConfig") or dig(obj, "spec") for obj in objects]
    called = [dig(client, "service", "name") for client in clients]
    selectors = [pod_selector_of(obj) for obj in objects if obj["kind"] == "Service" and name_of(obj) in called]
    has_unknown_backend = not (is_prerequisite or pod_mutators(objects))
    for obj in objects:
        labels = labels_of(dig(obj, "spec", "template") or obj)
        is_called = any(selector and matches(selector, labels) for selector in selectors)
        is_server = obj["kind"] not in ("Job", "CronJob")
        has_scheduler = any(map(is_scheduler, _containers_in(obj)))
        if is_called or has_scheduler or has_unknown_backend or (is_prerequisite and is_server):
            yield obj


def _hooks(configuration: Json) -> list[Json]:
    return list(configuration.get("webhooks") or [])


def _containers_in(obj: Json) -> list[Json]:
    spec = pod_spec_of(obj)
    containers = containers_of({"spec": spec}) if spec.get("containers") else []
    return [container for container in containers if isinstance(container.get("image"), str)]


def _is_provided(container: Json) -> bool:
    return is_scheduler(container) or is_certgen(container["image"])
