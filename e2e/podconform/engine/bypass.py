"""Keeps controls honest when the target writes its own configuration, and may drop the suite's match condition."""

from collections.abc import Callable

from podconform.common.errors import precondition
from podconform.common.objects import Json
from podconform.common.waiting import eventually
from podconform.deploy.release import CONTROL_CONDITION, Release
from podconform.kube.calls import Calls

_DROPPED = "the webhook's configuration keeps losing the suite's match condition"


class BypassGuard:
    """Only the suite adds the condition, so one that is there after a control was there during it."""

    def __init__(self, release: Release, count: Callable[[], Calls]) -> None:
        self._release, self._count = release, count
        self._in_force = False  # the API server takes a moment to follow a repair

    def __call__(self, send: Callable[[], Json]) -> Json:
        def bypassed() -> Json:
            before = None if self._in_force else self._count()
            try:
                return send()
            finally:
                kept = all(CONTROL_CONDITION in hook.get("matchConditions", []) for hook in self._release.webhooks())
                self._in_force = kept and not (before is not None and (self._count() - before).made)
                if not self._in_force:
                    self._release.add_bypass_condition()
                    raise AssertionError(_DROPPED)

        with precondition():
            return eventually("a control pod to bypass the webhook", bypassed, timeout=10)
