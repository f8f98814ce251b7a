"""The API server's refusals, as they show in the log of one of its clients."""

import re
from dataclasses import dataclass

from podconform.core.objects import Json
from podconform.core.privileges import service_account_groups

_REFUSAL = re.compile(r"\bis forbidden\b|\b403\W{1,12}(?:reason\W{1,4})?forbidden\b", re.IGNORECASE)
_REQUEST = re.compile(
    r'(?: "(?P<name>[^" ]+)")? is forbidden: User "system:serviceaccount:(?P<home>[^":]+):(?P<account>[^"]+)" '
    r'cannot (?P<verb>\w+) resource "(?P<resource>[^"/]+)/?(?P<subresource>[^"]*)" in API group "(?P<group>[^"]*)"'
    r'(?: in the namespace "(?P<namespace>[^"]+)")?'
)


@dataclass(frozen=True)
class Refusal:
    text: str
    access: Json | None  # the spec of a SubjectAccessReview that asks the same again, if the line says enough


def refusals_in(log: str) -> list[Refusal]:
    """Each refused request once, however often it was retried."""
    found = (_refusal(line.replace('\\"', '"')) for line in log.splitlines() if _REFUSAL.search(line))
    return list({refusal.text: refusal for refusal in found}.values())


def _refusal(line: str) -> Refusal:
    if not (request := _REQUEST.search(line)):
        return Refusal(line, None)
    attributes = request.groupdict("")
    home, account = attributes.pop("home"), attributes.pop("account")
    access = {
        "user": f"system:serviceaccount:{home}:{account}",
        "groups": service_account_groups(home),
        "resourceAttributes": attributes,
    }
    return Refusal(request[0].partition("is forbidden: ")[2], access)
