"""Pods that are much like a given one, with settings of their own that must not reach it."""

import json
import re
import secrets
from collections.abc import Iterable, Iterator

from podconform.core.objects import Json, dig, merge_values
from podconform.core.pods.changes import Change, Kind
from podconform.core.pods.merge import merge_pods

Setting = tuple[str, str]  # `labels` or `annotations`, and a key

_MARK = re.compile("podconform[0-9a-f]{8}x")
_OPPOSITES = {"true": "false", "enabled": "disabled", "on": "off", "yes": "no", "info": "debug"}
_OPPOSITES |= {value: key for key, value in _OPPOSITES.items()}


def marked(pod: Json) -> Json:
    """The pod with more of everything that a webhook may copy, each with a new mark or number. It keeps its name."""
    mark, number = _new_mark(), 1000 + secrets.randbelow(9000)
    names = [f"{mark}-{letter}" for letter in "bca"]
    entries = {f"example.com/{name}": mark for name in names}
    container = {
        "image": f"registry.example/{mark}:1",
        "env": [{"name": name.replace("-", "_"), "value": mark} for name in names],
        "securityContext": {"runAsUser": number},
    }
    others = [
        container | {"name": name, "ports": [{"containerPort": number + index}], "resources": _cpu(number % 900 + 9)}
        for index, name in enumerate(names)
    ]
    first = {"name": pod["spec"]["containers"][0]["name"]} | container
    spec = {
        "containers": [first, *others],
        "volumes": [{"name": name, "emptyDir": {}} for name in names],
        "imagePullSecrets": [{"name": mark}],
        "tolerations": [{"key": mark, "operator": "Exists"}],
        "securityContext": {"runAsUser": number, "fsGroup": number},
    }
    own = {"spec": {"containers": [{"name": first["name"], "image": pod["spec"]["containers"][0].get("image")}]}}
    # Its own image may be what triggers the webhook.
    return merge_pods(merge_pods(pod, {"metadata": {"labels": entries, "annotations": entries}, "spec": spec}), own)


def with_another_image(pod: Json) -> Json:
    first = {"name": pod["spec"]["containers"][0]["name"], "image": f"registry.example/{_new_mark()}:1"}
    return merge_pods(pod, {"spec": {"containers": [first]}})


def with_another_account(pod: Json) -> Json:
    """An API server refuses it, as there is no such account, so only a direct call brings it to the webhook."""
    return merge_values(pod, {"spec": dict.fromkeys(("serviceAccountName", "serviceAccount"), _new_mark())})


def renamed(pod: Json) -> Json:
    return merge_values(pod, {"metadata": {"name": _new_mark()}})


def unnamed(pod: Json) -> Json:
    """As a controller makes it, so that all such pods look alike to a webhook that goes by the name."""
    metadata = {key: value for key, value in pod["metadata"].items() if key != "name"}
    return pod | {"metadata": metadata | {"generateName": "podconform-"}}


def foreign_marks(pod: Json, answer: Json) -> set[str]:
    """The marks of other pods in the answer for this one."""
    return set(_MARK.findall(json.dumps(answer).lower())) - set(_MARK.findall(json.dumps(pod)))


def settings_of(pod: Json, most: int | None = None) -> list[Setting]:
    """`most` holds for each kind. Labels come first, as they are more often a trigger than a setting."""
    keys = {kind: list(dig(pod, "metadata", kind, default={})) for kind in ("labels", "annotations")}
    return [(kind, key) for kind in keys for key in keys[kind][:most]]


def with_fewer_settings(pod: Json, most: int) -> Iterator[tuple[str, Json, dict[str, Json]]]:
    """The words for each such pod, the pod, and the pods that have what it lacks. Those with fewest come first."""
    settings = settings_of(pod)
    for setting in settings_of(pod, most) if len(settings) > 2 else ():
        yield f"a pod with only {setting[1]}", _keeping(pod, {setting}), {"a pod with more settings": pod}
    for setting in settings_of(pod, most):
        changed = with_another(pod, setting, dig(pod, "metadata", *setting))
        between = {"a pod with it": pod, "a pod with another value for it": changed}
        yield f"a pod without {setting[1]}", _keeping(pod, set(settings) - {setting}), between


def with_another(pod: Json, setting: Setting, value: str) -> Json:
    """With a value of the same sort, which the webhook is likely to accept."""
    if value in _OPPOSITES:
        other = _OPPOSITES[value]
    elif re.search(r"\d", value):
        other = re.sub(r"\d{1,9}(?=\D*$)", lambda number: str(int(number[0]) + 1), value)
    else:
        other = value + _new_mark()
    return merge_values(pod, {"metadata": {setting[0]: {setting[1]: other}}})


def settings_added(changes: Iterable[Change]) -> Iterator[tuple[Setting, str]]:
    """A label or an annotation that a webhook writes is often one that it reads."""
    for change in changes:
        match change.place.location:
            case ("metadata", "labels" | "annotations" as kind, str(key)) if change.kind == Kind.ADDED:
                yield (kind, key), str(change.after)


def _keeping(pod: Json, settings: set[Setting]) -> Json:
    metadata = {key: value for key, value in pod["metadata"].items() if key not in ("annotations", "labels")}
    for kind, key in sorted(settings):
        metadata.setdefault(kind, {})[key] = pod["metadata"][kind][key]
    return pod | {"metadata": metadata}


def _cpu(millicores: int) -> Json:
    return {kind: {"cpu": f"{millicores}m"} for kind in ("requests", "limits")}


def _new_mark() -> str:
    return f"podconform{secrets.token_hex(4)}x"
