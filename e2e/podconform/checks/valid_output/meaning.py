"""Additions that the API server admits, but that change what the pod's own fields mean."""

import copy
import re
from collections.abc import Iterator

from podconform import Json, dig
from podconform.pods.changes import Change, Kind
from podconform.pods.diff import diff_pods
from podconform.pods.workloads import containers_of

_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?:(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]+)?/)?(?:{_WORD}/)*(?P<name>{_WORD})"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>[a-z0-9+._-]+:[0-9a-fA-F]{32,}))?",
    re.ASCII,
)

_REQUIRED = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")


def fatal_changes(before: Json, after: Json) -> Iterator[str]:
    """What keeps a container from starting, or has it run another image, on any cluster."""
    for old, new in _rewritten_images(before, after):
        if flaw := _harm(_REFERENCE.fullmatch(old), _REFERENCE.fullmatch(new)):
            yield f"{f'{old} became' if old else 'it adds the image'} {new}, which {flaw}"
    if not _forbidden_roots(before):  # or the pod never started anyway
        yield from (f"{name} has `runAsNonRoot` and the user 0" for name in sorted(_forbidden_roots(after)))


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
    volumes = [volume for volume in pod["spec"].get("volumes", []) if dig(volume, "image", "reference")]
    images = {("volume", volume["name"]): volume["image"]["reference"] for volume in volumes}
    return images | {("container", container["name"]): container["image"] for container in containers_of(pod)}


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


def changed_variables(before: Json, after: Json) -> list[Change]:
    """What differs in the pod's own variables as its containers see them: of two with one name, the last counts."""
    changes = diff_pods(_with_effective_variables(before), _with_effective_variables(after))
    return [change for change in changes if "env" in change.field_path and change.kind in (Kind.CHANGED, Kind.REMOVED)]


def added_containers(before: Json, after: Json, *kinds: str) -> list[str]:
    own = {container["name"] for container in containers_of(before)}
    added = [(kind, container["name"]) for kind in kinds for container in after["spec"].get(kind, [])]
    return [f"spec.{kind}[{name}]" for kind, name in added if name not in own]


def new_network_admins(before: Json, after: Json) -> list[str]:
    """The containers that may now change the network's routes and firewall, and could not before."""
    return sorted(_network_admins(after) - _network_admins(before))


def lower_qos_class(before: Json, after: Json) -> list[str]:
    old, new = (dig(pod, "status", "qosClass") for pod in (before, after))
    return [f"{old} became {new}"] if old == "Guaranteed" != new else []


def wider_terms(before: Json, after: Json) -> list[Json]:
    """The required node affinity terms that let the pod onto a node which it had ruled out. `{}` is any node."""
    if not (own := dig(before, *_REQUIRED)):
        return []
    if not (terms := dig(after, *_REQUIRED)):
        return [{}]
    # A term with no requirement matches no node.
    return [term for term in terms if _requirements(term) and not any(_is_within(term, other) for other in own)]


def _with_effective_variables(pod: Json) -> Json:
    pod = copy.deepcopy(pod)
    for container in containers_of(pod):
        container["env"] = list({variable["name"]: variable for variable in container.get("env", [])}.values())
    return pod


def _network_admins(pod: Json) -> set[str]:
    def is_admin(context: Json) -> bool:
        added = {name.upper().removeprefix("CAP_") for name in dig(context, "capabilities", "add", default=[])}
        return bool(context.get("privileged") or added & {"NET_ADMIN", "ALL"})

    return {container["name"] for container in containers_of(pod) if is_admin(container.get("securityContext", {}))}


def _forbidden_roots(pod: Json) -> set[str]:
    inherited = pod["spec"].get("securityContext", {})
    contexts = {container["name"]: inherited | container.get("securityContext", {}) for container in containers_of(pod)}
    return {name for name, context in contexts.items() if context.get("runAsNonRoot") and context.get("runAsUser") == 0}


def _requirements(term: Json) -> list[Json]:
    return [*term.get("matchExpressions", []), *term.get("matchFields", [])]


def _is_within(term: Json, other: Json) -> bool:
    return all(any(_implies(one, wanted) for one in _requirements(term)) for wanted in _requirements(other))


def _implies(one: Json, wanted: Json) -> bool:
    if one["key"] != wanted["key"]:
        return False
    values, wanted_values = set(one.get("values", [])), set(wanted.get("values", []))
    match one["operator"], wanted["operator"]:
        case "In", "In":
            return values <= wanted_values
        case "NotIn", "NotIn":
            return values >= wanted_values
        case "In", "Exists":
            return True
    return one == wanted
