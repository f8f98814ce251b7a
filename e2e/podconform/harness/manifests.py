"""The target's `manifests`. A custom resource among them waits for its definition, which the target may bring."""

from collections.abc import Sequence
from functools import partial

from podconform.cluster.api import ApiError, kind_of
from podconform.cluster.guest_helm import await_definition
from podconform.cluster.waiting import TimedOut, eventually
from podconform.core.errors import CannotTell
from podconform.core.objects import Json, name_of, title_of
from podconform.core.sources import DEFINITION
from podconform.harness.sandbox import Sandbox

_NO_KIND = "; name the file with its CustomResourceDefinition under `prerequisites` or `manifests`"


def create_manifests(
    manifests: Sequence[Json], sandbox: Sandbox, *, namespaced: bool, again: bool = False, all_kinds: bool = False
) -> None:
    """Those of one scope. `again` leaves those that exist. Unless `all_kinds` is set, an unknown kind is left out."""

    def create(obj: Json) -> None:
        try:
            if sandbox.api.is_namespaced(kind_of(obj)) != namespaced:
                return
            if not (again and sandbox.api.find(kind_of(obj), name_of(obj), sandbox.namespace)):
                created = sandbox.create(obj)
                if obj["kind"] == DEFINITION:
                    await_definition(sandbox.api, created)
        except ApiError as error:
            if error.status != 404 or all_kinds:
                raise

    for obj in sorted(manifests, key=lambda obj: obj["kind"] != DEFINITION):
        try:
            eventually(title_of(obj), partial(create, obj), timeout=15, retry_if=_may_pass)
        except (ApiError, TimedOut) as error:
            hint = _NO_KIND if not _is_known(sandbox, obj) else ""
            raise CannotTell(f"cannot create the target's {title_of(obj)}: {error}{hint}") from None


def is_looked_up(obj: Json) -> bool:
    """Whether a webhook may fairly need a moment to learn of it. Not so for storage: a claim comes with its pod."""
    return obj["kind"] not in ("PersistentVolume", "PersistentVolumeClaim", "StorageClass")


def _may_pass(error: BaseException) -> bool:
    """An operator may define the kind once it runs, and a webhook for that kind takes a moment to be reachable."""
    return isinstance(error, ApiError) and error.status in (404, 500)


def _is_known(sandbox: Sandbox, obj: Json) -> bool:
    try:
        return bool(sandbox.api.path(kind_of(obj)))
    except ApiError as error:
        return error.status != 404
