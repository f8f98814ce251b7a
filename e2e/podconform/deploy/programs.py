"""With no kubelet: which images of a source need a local program, and which can be left out."""

from collections.abc import Iterable, Iterator, Sequence

from podconform.cluster.embedded.programs import is_certgen, is_scheduler, reference_to
from podconform.common.objects import Json, dig, labels_of, name_of, title_of
from podconform.common.selectors import matches, pod_selector_of
from podconform.pods.workloads import WORKLOAD_KINDS, containers_of, pod_spec_of
from podconform.review.hooks import CONFIGURATION_KINDS
from podconform.target.model import Target, program_of, split_reference
from podconform.target.survey import pod_mutators, pod_webhooks


def left_out(objects: Sequence[Json], target: Target, *, is_prerequisite: bool = False) -> list[Json]:
    """The workloads and hooks that nothing needs, and for none of whose images there is a program."""

    def can_run(container: Json) -> bool:
        name = name_in(target, container["image"])
        return _is_provided(container) or bool(name and target.images[name].programs)

    awaited = list(filter(_is_awaited, objects))
    needed = [obj for obj in awaited if obj["kind"] != "Job"] if is_prerequisite else _needed(objects)
    return [obj for obj in awaited if obj not in needed and not any(map(can_run, _containers_in(obj)))]


def lacking(objects: Sequence[Json], target: Target, *, is_prerequisite: bool = False) -> Iterator[str]:
    """A line for each program that must be named."""
    idle = left_out(objects, target, is_prerequisite=is_prerequisite)
    for obj in (obj for obj in objects if _is_awaited(obj) and obj not in idle):
        # An install waits for no other hook, and those of an upgrade may never run.
        if "-install" in (hook_events(obj) or "-install"):
            yield from advice_on_programs(title_of(obj), _containers_in(obj), target)


def hook_events(obj: Json) -> str:
    return str(dig(obj, "metadata", "annotations", "helm.sh/hook", default=""))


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
    return next((name for name in named if reference_to(target.images[name]).tag == tag), named[0] if named else "")


def _needed(objects: Sequence[Json]) -> list[Json]:
    """Those that the API server calls, or that may register a mutator. If the objects do not show which, all."""
    entries = [entry for obj in objects if obj["kind"] in CONFIGURATION_KINDS for entry in obj.get("webhooks") or []]
    clients = [dig(entry, "clientConfig") for entry in entries]
    clients += [dig(obj, "spec", "conversion", "webhook", "clientConfig") or dig(obj, "spec") for obj in objects]
    if not pod_mutators(objects) or not all(_behind(w.get("clientConfig"), objects) for w in pod_webhooks(objects)):
        return list(objects)
    if any(is_scheduler(container) for obj in objects for container in _containers_in(obj)):  # any may be its extender
        return list(objects)
    services = {dig(client, "service", "name"): client for client in clients}
    accounts = _registering_accounts(objects)
    return [
        *(obj for client in services.values() for obj in _behind(client, objects)),
        *(obj for obj in objects if (pod_spec_of(obj).get("serviceAccountName") or "default") in accounts),
    ]


def _behind(client: Json | None, objects: Sequence[Json]) -> list[Json]:
    name = dig(client, "service", "name")
    selectors = [pod_selector_of(obj) for obj in objects if obj["kind"] == "Service" and name_of(obj) == name]
    servers = [obj for obj in objects if _is_awaited(obj) and obj["kind"] != "Job"]
    return [o for o in servers for s in selectors if s and matches(s, labels_of(dig(o, "spec", "template") or o))]


def _registering_accounts(objects: Sequence[Json]) -> set[str]:
    def registers(rule: Json) -> bool:
        resources = {"*", "mutatingwebhookconfigurations", "mutatingadmissionpolicybindings"}
        wanted = {"apiGroups": {"*", "admissionregistration.k8s.io"}, "resources": resources, "verbs": {"*", "create"}}
        return not rule.get("resourceNames") and all(words & {*(rule.get(key) or [])} for key, words in wanted.items())

    own = [name_of(o) for o in objects if o["kind"] == "ClusterRole" and any(map(registers, o.get("rules") or []))]
    bindings = [obj for obj in objects if obj["kind"] == "ClusterRoleBinding"]
    granting = [binding for binding in bindings if dig(binding, "roleRef", "name") in (*own, "cluster-admin")]
    return {subject["name"] for binding in granting for subject in binding.get("subjects") or []}


def _is_awaited(obj: Json) -> bool:
    """Nothing waits for a CronJob, or for a Job that is no hook."""
    is_server = obj["kind"] in WORKLOAD_KINDS or (obj["kind"] == "Pod" and not hook_events(obj))
    return bool(_containers_in(obj) and (is_server or hook_events(obj)))


def _containers_in(obj: Json) -> list[Json]:
    spec = pod_spec_of(obj)
    containers = containers_of({"spec": spec}) if spec.get("containers") else []
    return [container for container in containers if isinstance(container.get("image"), str)]


def _is_provided(container: Json) -> bool:
    return is_scheduler(container) or is_certgen(container["image"])
