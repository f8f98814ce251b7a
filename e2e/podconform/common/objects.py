"""Kubernetes objects as raw JSON. Typed models drop unknown fields, which is the bug we look for."""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

# These write once and go, or write only certificates. A hook Job may run them under the webhook's service account.
_TOOLS = re.compile(r"helm|kubectl|podconform$|kube-webhook-certgen|cert-manager|cainjector")

Json = dict[str, Any]


def is_written_by_a_program(obj: Json, field: str) -> bool:
    """Whether something other than an installer or a known certificate tool wrote a field of this name."""
    return any(
        json.dumps(f"f:{field}") in json.dumps(entry.get("fieldsV1")) and not _TOOLS.match(entry.get("manager", ""))
        for entry in dig(obj, "metadata", "managedFields", default=[])
    )


def dig(value: Any, *keys: str, default: Any = None) -> Any:
    """The value under nested keys, or `default` where one is absent or null."""
    for key in keys:
        if not isinstance(value, dict) or value.get(key) is None:
            return default
        value = value[key]
    return value


def leaves(value: Any, at: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value under nested keys that is not itself a map with keys."""
    if not (value and isinstance(value, dict)):
        yield at, value
        return
    for key, item in value.items():
        yield from leaves(item, (*at, key))


def nested(keys: Sequence[str], value: Any) -> Json:
    return {keys[0]: nested(keys[1:], value) if keys[1:] else value}


def name_of(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def title_of(obj: Json) -> str:
    return f"{obj['kind']} {dig(obj, 'metadata', 'name') or dig(obj, 'metadata', 'generateName')}"


def labels_of(obj: Json) -> dict[str, str]:
    return dict(dig(obj, "metadata", "labels", default={}))


def is_ready(pod: Json) -> bool:
    conditions = dig(pod, "status", "conditions", default=[])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def is_terminating(obj: Json) -> bool:
    return dig(obj, "metadata", "deletionTimestamp") is not None


def merge_values(base: Json, *overlays: Json) -> Json:
    """Merge as Helm merges values: maps by key, anything else replaced."""
    merged = copy.deepcopy(base)
    for overlay in overlays:
        for key, value in overlay.items():
            if isinstance(value, dict) and isinstance(merged.get(key), dict):
                merged[key] = merge_values(merged[key], value)
            else:
                merged[key] = copy.deepcopy(value)
    return merged
