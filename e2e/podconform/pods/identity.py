"""What tells one trigger from another in two reports, whichever command sent it."""

import hashlib
import json
import re
from typing import Any

from podconform.common.documents import Location
from podconform.common.free_text import is_free
from podconform.common.objects import Json, dig
from podconform.common.redaction import redact
from podconform.pods.diff import canonical_pod
from podconform.pods.flat import fields_of
from podconform.pods.generation.hints import IMAGE
from podconform.pods.merge import merge_pods

STAND_IN_NAME = "podconform-trigger"
# Not `is_public`, which goes by all that this process has read.
_SWITCH = re.compile("true|false|enabled|disabled|yes|no|on|off", re.IGNORECASE)


def whole_pod(trigger: Json) -> Json:
    """With a name and a container, unless it has its own."""
    containers = dig(trigger, "spec", "containers")
    pod: Json = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {}}
    if not containers or not all(container.get("image") for container in containers):
        pod["spec"]["containers"] = [{"name": "app", "image": IMAGE}]
    pod = canonical_pod(merge_pods(pod, trigger))
    if "generateName" not in pod.setdefault("metadata", {}):
        pod["metadata"].setdefault("name", STAND_IN_NAME)
    return pod


def content_of(pod: Json) -> dict[str, Any]:
    """Without its namespace, which is the suite's to choose."""
    return {path: value for path, (_, value) in fields_of(pod).items() if path != "metadata.namespace"}


def public_digest(pod: Json) -> str:
    """It has no key, so it must cover no free text."""
    public = {
        path: None if _is_private(location, value) else value
        for path, (location, value) in fields_of(pod).items()
        if path != "metadata.namespace"
    }
    text = redact(json.dumps(public, sort_keys=True), only_credentials=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _is_private(location: Location, value: Any) -> bool:
    return is_free(location, str(value)) and not _SWITCH.fullmatch(str(value))
