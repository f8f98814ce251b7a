"""Additions that the API server admits, but that change what the pod's own fields mean."""

import copy

from podconform import Json, dig
from podconform.pods.changes import Change, Kind
from podconform.pods.diff import diff_pods
from podconform.pods.workloads import containers_of

_REQUIRED = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")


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


def powerless_containers(before: Json, after: Json) -> list[str]:
    """Added ones that ask for a capability and inherit a user other than root, who keeps none across an exec."""
    own, user = {c["name"] for c in containers_of(before)}, dig(after, "spec", "securityContext", "runAsUser")
    contexts = {c["name"]: c.get("securityContext", {}) for c in containers_of(after) if user and c["name"] not in own}
    return [
        name
        for name, context in contexts.items()
        if "runAsUser" not in context and {*dig(context, "capabilities", "add", default=[])} - {"NET_BIND_SERVICE"}
    ]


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
