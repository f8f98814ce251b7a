"""A list of any length, a page at a time."""

from collections.abc import Iterator

from podconform.cluster.api import Api, ApiError
from podconform.core.objects import Json, dig, name_of

PAGE_SIZE = 200
_RESTARTS = 3


def pages(api: Api, kind: str, namespace: str | None = None) -> Iterator[list[Json]]:
    """Each object once. When the server drops the snapshot meanwhile, the later pages are of a newer one."""
    path, token, restarts = api.path(kind, None, namespace), "", 0
    last_key = done_up_to = ""
    while True:
        try:
            listing = api.request("GET", path, query={"limit": str(PAGE_SIZE), "continue": token}).json()
        except ApiError as error:
            if error.status != 410 or restarts == _RESTARTS:
                raise
            token, restarts, done_up_to = "", restarts + 1, last_key  # a new list has the same order
            continue
        if page := [item for item in listing.get("items") or [] if _key(item) > done_up_to]:
            last_key, restarts = _key(page[-1]), 0
            yield page
        if not (token := dig(listing, "metadata", "continue", default="")):
            return


def _key(obj: Json) -> str:
    return f"{dig(obj, 'metadata', 'namespace', default='')}/{name_of(obj)}"
