"""A pod without the differences that the API cannot tell apart, or that the server makes anew each time."""

import re
from typing import Any

from podconform.core.objects import Json, dig
from podconform.core.pods.quantities import is_zero
from podconform.core.pods.schema import POD, SERVER_METADATA, Field, builtin_schema

_RANDOM_SUFFIX = "[bcdfghjklmnpqrstvwxz2456789]{5}"
_TOKEN_VOLUME = re.compile(f"kube-api-access-{_RANDOM_SUFFIX}")


def canonical_pod(pod: Json) -> Json:
    result: Json = _canonical({key: value for key, value in pod.items() if key != "status"}, POD)
    prefix, name = dig(result, "metadata", "generateName"), dig(result, "metadata", "name")
    if prefix and re.fullmatch(re.escape(str(prefix)[:58]) + _RANDOM_SUFFIX, str(name)):
        del result["metadata"]["name"]
    spec = result.get("spec")
    if isinstance(spec, dict):
        if alias := spec.pop("serviceAccount", None):  # the server keeps it equal to the newer field
            spec.setdefault("serviceAccountName", alias)
        if spec.get("securityContext") == {}:  # the server's default
            del spec["securityContext"]
    return result


def _canonical(value: Any, field: Field) -> Any:
    if isinstance(value, list):
        return [_canonical(item, field.item) for item in value]
    if not isinstance(value, dict):
        return str(value) if field.type == "quantity" and type(value) in (int, float) else value
    if field.shape == "map":
        return {key: "" if item is None else _canonical(item, field.item) for key, item in value.items()}
    result = {}
    for key, item in value.items():
        child = builtin_schema().child(field, key)
        item = _canonical(item, child)
        if not _means_absent(item, child) and not (field.type == "ObjectMeta" and key in SERVER_METADATA):
            result[key] = item
    if field.type in ("Volume", "VolumeMount") and _TOKEN_VOLUME.fullmatch(str(result.get("name"))):
        result["name"] = "kube-api-access"
    return result


def _means_absent(value: Any, field: Field) -> bool:
    if value is None or value == []:
        return True
    if field.pointer:
        return False
    return is_zero(value) if field.type == "quantity" and field.shape == "one" else not value
