"""What a pod's creator sent, by the pod's `managedFields`.

The API server writes them before it calls any webhook, and strikes out a field when a later request removes or
changes it. So a field that is listed for the creator, and that the pod lacks, was taken by admission.
"""

import json
from typing import Any

from podconform.core.documents import Location
from podconform.core.objects import Json, dig


def creators_fields(pod: Json) -> Json | None:
    entries = [entry for entry in dig(pod, "metadata", "managedFields", default=[]) if not entry.get("subresource")]
    for entry in sorted(entries, key=lambda entry: entry.get("time") or ""):
        containers = dig(entry, "fieldsV1", "f:spec", "f:containers", default={})
        if any("f:name" in container for container in containers.values()):
            return dict(entry["fieldsV1"])
    return None


def was_sent(fields: Json | None, template: Json, location: Location) -> bool | None:
    """`location` is a place in the template. None when the record does not say, as within an atomic list."""
    value: Any = template
    for step in location:
        if not fields:
            return None
        value = value[step]
        if isinstance(step, str):
            fields = fields.get(f"f:{step}")
        else:
            fields = next((inner for key, inner in fields.items() if _is_key_of(key, value)), None)
        if fields is None:
            return False
    return True


def _is_key_of(key: str, item: Any) -> bool:
    if not (key.startswith("k:") and isinstance(item, dict)):
        return False
    return all(item.get(name, value) == value for name, value in json.loads(key[2:]).items())
