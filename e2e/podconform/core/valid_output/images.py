"""Whether a rewritten image is still the same image. The API server takes any string, so only a node would tell."""

import re
from collections.abc import Iterator

from podconform.core.objects import Json
from podconform.core.workloads import containers_of

_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?:(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]+)?/)?(?:{_WORD}/)*(?P<name>{_WORD})"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>[a-z0-9+._-]+:[0-9a-fA-F]{32,}))?",
    re.ASCII,
)


def spoilt_images(before: Json, after: Json) -> Iterator[str]:
    """A registry and a path may change, and a tag may give way to a new digest."""
    rewritten = {container["name"]: container.get("image", "") for container in containers_of(after)}
    for container in containers_of(before):
        old, new = container["image"], rewritten.get(container["name"])
        if new is not None and (own := _REFERENCE.fullmatch(old)) and (flaw := _flaw(own, _REFERENCE.fullmatch(new))):
            yield f"{old} became {new}, which {flaw}"


def _flaw(old: re.Match[str], new: re.Match[str] | None) -> str:
    if not new:
        return "is no valid reference"
    if old["name"] not in new["name"]:  # some mirrors fold the whole path into the name
        return "lacks its name"
    if old["digest"] and new["digest"] != old["digest"]:
        return "lacks its digest"
    is_newly_pinned = new["digest"] and not old["digest"]
    if old["tag"] and old["tag"] not in (new["tag"] or "latest") and not is_newly_pinned:
        return "lacks its tag"
    return ""
