"""The next step after an install that failed, with the key of the target file that takes it."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from podconform.core.images import split_reference
from podconform.core.objects import Json
from podconform.core.stalls import Cause, Stall
from podconform.core.target.model import Target

_NO_KIND = re.compile(r'no matches for kind \\?"(\w+)\\?" in version \\?"([\w./-]+)')
_SLOW = "If it is only slow, raise --timeout-scale."


def explain(stall: Stall, target: Target, images: Collection[str], *, has_kubelet: bool) -> list[str]:
    """`images` are all that the release's pods use."""
    settings = _settings_of(target)
    if stall.cause == Cause.NO_PROGRAM:
        return _explain_program(stall, target, images)
    name = _name_of(stall.container.get("image", ""), target)
    programs = f", and `images.{name}.programs`" if name and not has_kubelet else ""
    advice = {
        Cause.NEEDS_KUBELET: f"The embedded provider has none. Use --provider kind, or switch that off in {settings}.",
        Cause.NO_IMAGE: f"Check `images.{name}`."
        if name
        else _unused(target, images) or "Add it to `images`, with `build`.",
        Cause.NO_POD: f"Change {settings}, or install what it lacks with `prerequisites`.",
        Cause.NO_NODE: f"Change its affinity, nodeSelector, replicas or resources in {settings}.",
        Cause.LACKS_OBJECT: f"Install that with `prerequisites`, or change {settings}. {_SLOW}",
        Cause.NOT_READY: f"{_probes_of(stall.container)}Check {settings}{programs}. {_SLOW}",
    }
    return [f"{stall.owner} {stall.story}", advice.get(stall.cause, f"Check {settings}{programs}.")]


def advice_on_helm(complaint: str, target: Target) -> str:
    if not (kinds := dict.fromkeys(_NO_KIND.findall(complaint))):
        return f"Check {'`chart` and ' if not target.plain else ''}{_settings_of(target)}."
    named = ", ".join(f"{kind} ({version})" for kind, version in kinds)
    return (
        f"This cluster does not serve {named}. Name the chart or file with the CustomResourceDefinitions under "
        f"`prerequisites`, or leave those objects out in {_settings_of(target)}."
    )


def _explain_program(stall: Stall, target: Target, images: Collection[str]) -> list[str]:
    """The stand-in refuses a pod as a whole, so each of its containers is looked at."""
    lines = []
    for container in [*stall.pod["spec"].get("initContainers", []), *stall.pod["spec"]["containers"]]:
        image, program = container["image"], PurePosixPath((container.get("command") or ["entrypoint"])[0]).name
        name = _name_of(image, target)
        example = f"programs: {{{program}: [./bin/PROGRAM]}}"
        if name and program not in target.images[name].programs:
            lines.append(f"Name the local command for {program} under `images.{name}.programs`, as in `{example}`.")
        elif not name and f"image {image}" in stall.story:
            repository, tag = split_reference(image)
            entry = f'Add it to `images`, as in `NAME: {{repository: {repository}, tag: "{tag}", {example}}}`.'
            lines += [unused, f"If it is another one: {entry}"] if (unused := _unused(target, images)) else [entry]
    cause = stall.story.partition("; name one")[0]
    return [
        f"{stall.owner} {cause}",
        *dict.fromkeys(lines),
        "The embedded provider runs no images; --provider kind does.",
    ]


def _unused(target: Target, images: Collection[str]) -> str:
    """An image of the target that no pod uses was probably meant to take the place of the unknown one."""
    used = {_name_of(image, target) for image in images}
    if not (names := [name for name in target.images if name not in used]):
        return ""
    unused = " or ".join(f"`images.{name}`" for name in names)
    if target.plain:
        return f"No pod uses {unused}. If that is this image, give its name in the objects as `replaces`."
    return f"No pod uses {unused}. If that is this image, `values` does not give it to the chart: check the key there."


def _name_of(reference: str, target: Target) -> str:
    repository, tag = split_reference(reference)
    named = [name for name, image in target.images.items() if image.repository == repository]
    return next((name for name in named if target.images[name].tag == tag), named[0] if named else "")


def _probes_of(container: Json) -> str:
    probe = container.get("startupProbe") or container.get("readinessProbe") or {}
    action = probe.get("httpGet") or probe.get("tcpSocket")
    return (
        f"It is probed at port {action['port']}{action.get('path', '') and ', ' + action['path']}. " if action else ""
    )


def _settings_of(target: Target) -> str:
    if not target.plain:
        return "`values`"
    return "`kustomize`" if target.plain.kustomize else "`files`"
