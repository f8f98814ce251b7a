"""Who wrote an object, by its managedFields."""

import json
import re

from podconform.core.objects import Json, dig

# These write once and go, or write only certificates. A hook Job may run them under the webhook's service account.
_TOOLS = re.compile(r"helm|kubectl|podconform$|kube-webhook-certgen|cert-manager|cainjector")


def is_written_by_a_program(obj: Json, field: str) -> bool:
    """Whether something other than an installer or a known certificate tool wrote a field of this name."""
    return any(
        json.dumps(f"f:{field}") in json.dumps(entry.get("fieldsV1")) and not _TOOLS.match(entry.get("manager", ""))
        for entry in dig(obj, "metadata", "managedFields", default=[])
    )
