"""Changes that the API server admits, but after which a container never starts, or runs another image."""

import itertools
import re
from collections.abc import Iterator

from podconform.common.objects import Json, dig
from podconform.pods.workloads import containers_of

VARIABLE = re.compile(r"(?<!\$)\$\(([\w.-]+)\)")  # a reference to one, which a kubelet fills in
_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?:(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]+)?/)?(?:{_WORD}/)*(?P<name>{_WORD})"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>[a-z0-9+._-]+:[0-9a-fA-F]{32,}))?",
    re.ASCII,
)


def fatal_changes(before: Json, after: Json) -> Iterator[str]:
    """What keeps a container from starting, or has it run another image, on any cluster."""
    for old, new in _rewritten_images(before, after):
        if flaw := _harm(_REFERENCE.fullmatch(old), _REFERENCE.fullmatch(new)):
            yield f"{f'{old} became' if old else 'it adds the image'} {new}, which {flaw}"
    if not _forbidden_roots(before):  # or the pod never started anyway
        yield from (f"{name} has `runAsNonRoot` and the user 0" for name in sorted(_forbidden_roots(after)))
    if not any(_dangling(before)):
        yield from sorted(_dangling(after))


def doubtful_images(before: Json, after: Json) -> Iterator[str]:
    """Rewrites that may be meant: only the registry knows whether they are the same image."""
    for old, new in _rewritten_images(before, after):
        if (own := _REFERENCE.fullmatch(old)) and (other := _REFERENCE.fullmatch(new)):
            if own["name"] not in other["name"]:
                yield f"{old} became {new}, which lacks its name"
            elif own["digest"] and not _keeps_tag(own, other):
                yield f"{old} became {new}, which lacks its tag"


def _rewritten_images(before: Json, after: Json) -> list[tuple[str, str]]:
    """Each new image with the one that it replaces, if any. A pod with an invalid one never ran, and shows nothing."""
    own = _images(before)
    if not all(map(_REFERENCE.fullmatch, own.values())):
        return []
    return [(own.get(place, ""), new) for place, new in _images(after).items() if new != own.get(place)]


def _images(pod: Json) -> dict[tuple[str, str], str]:
    volumes = [volume for volume in dig(pod, "spec", "volumes", default=[]) if dig(volume, "image", "reference")]
    images = {("volume", volume.get("name", "")): volume["image"]["reference"] for volume in volumes}
    return images | {("container", each.get("name", "")): each.get("image") or "" for each in containers_of(pod)}


def _harm(old: re.Match[str] | None, new: re.Match[str] | None) -> str:
    """A registry and a path may change, and a tag may give way to a digest."""
    if not new:
        return "is no valid reference"
    # Some mirrors fold the whole path into the name. Another image altogether has versions of its own.
    if not old or (old["name"] not in new["name"] and (new["tag"] or new["digest"])):
        return ""
    if old["digest"] and new["digest"] != old["digest"]:
        return "lacks its digest"
    return "" if new["digest"] or _keeps_tag(old, new) else "lacks its tag"


def _keeps_tag(old: re.Match[str], new: re.Match[str]) -> bool:
    """`latest` may be resolved to any version, and `1.2` to `1.2.3` or `1.2-fips`."""
    if old["tag"] in (None, "latest"):
        return True
    return bool(re.search(rf"(^|[_-]){re.escape(old['tag'])}($|[._-])", new["tag"] or ""))


def _dangling(pod: Json) -> Iterator[str]:
    """Names that a kubelet looks up within one container, and the API server does not."""
    for container in containers_of(pod):
        name, ports = container.get("name"), {port.get("name") for port in container.get("ports") or []}
        for probe, action in itertools.product(("startupProbe", "readinessProbe"), ("httpGet", "tcpSocket")):
            port = dig(container, probe, action, "port")
            if isinstance(port, str) and not port.isdigit() and port not in ports:
                yield f"{name} has no port {port}, which its {probe} names"
        variables = {variable.get("name") for variable in container.get("env") or []}
        for mount in [] if container.get("envFrom") else container.get("volumeMounts") or []:
            for variable in set(VARIABLE.findall(mount.get("subPathExpr") or "")) - variables:
                yield f"{name} has no variable {variable}, which a subPathExpr names"


def _forbidden_roots(pod: Json) -> set[str]:
    inherited = dig(pod, "spec", "securityContext", default={})
    contexts = {each.get("name", ""): inherited | (each.get("securityContext") or {}) for each in containers_of(pod)}
    return {name for name, context in contexts.items() if context.get("runAsNonRoot") and context.get("runAsUser") == 0}
