"""After an upgrade, the webhooks must be registered as after a fresh install."""

import json
from collections.abc import Iterator

from podconform import Json, Release, Timeout, dig, eventually, expect, title_of
from podconform.common.text import one_line

# No cluster has such a resource, so the rule changes nothing.
_EARLIER_RULE = {
    "operations": ["CREATE"],
    "apiGroups": ["podconform.io"],
    "apiVersions": ["v1"],
    "resources": ["old"],
}


def departures(fresh: Json, now: Json) -> Iterator[str]:
    """Both are from `Release.registration`."""
    for name in sorted(fresh.keys() | now.keys()):
        if name not in fresh or name not in now:
            yield f"{name} is {'missing' if name in fresh else 'left over'}"
            continue
        for key in sorted(fresh[name].keys() | now[name].keys()):
            has, wanted = (entries[name].get(key) for entries in (now, fresh))
            if _in_any_order(has) != _in_any_order(wanted):
                yield f"{name} has the {key} {one_line(json.dumps(has))}, and not {one_line(json.dumps(wanted))}"


def _in_any_order(value: object) -> object:
    """A program may build its rules from a map."""
    if isinstance(value, dict):
        return {key: _in_any_order(value[key]) for key in sorted(value)}
    return sorted(map(_in_any_order, value), key=repr) if isinstance(value, list) else value


def expect_registered_as(fresh: Json, release: Release) -> None:
    def same() -> None:
        found = list(departures(fresh, release.registration()))
        expect(not found, "\n  ".join(["they differ:", *found]))

    eventually("the registration of a fresh install", same, timeout=Timeout.CONTROLLER)


def beyond_helm(release: Release) -> list[Json]:
    """The configurations that a program or a hook makes, and so has to bring up to date."""
    rendered = set(map(title_of, release.manifest))
    return [obj for obj in release.configurations() if title_of(obj) not in rendered and obj.get("webhooks")]


def make_outdated(release: Release, configuration: Json) -> None:
    """With a rule that this version lacks, and with no annotation, as a program may keep a checksum in one."""
    release.mark_dirty()
    rules = [*configuration["webhooks"][0].get("rules", []), _EARLIER_RULE]
    change: list[Json] = [{"op": "add", "path": "/webhooks/0/rules", "value": rules}]
    kept = {k: v for k, v in dig(configuration, "metadata", "annotations", default={}).items() if _is_for_a_tool(k)}
    change.append({"op": "add", "path": "/metadata/annotations", "value": kept})
    release.api.patch(configuration, change, style="json")


def _is_for_a_tool(annotation: str) -> bool:
    return "helm.sh/" in annotation or annotation.startswith("cert-manager.io/")
