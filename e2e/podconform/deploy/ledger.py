"""What each mutator of a run was shown to do. A pass rests on this, and not only on the lack of a failure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from podconform.common.mutators import Mutator
from podconform.common.objects import Json
from podconform.kube.calls import Calls
from podconform.pods.schema import FieldPath, builtin_schema
from podconform.review.hooks import is_mutator


class Ledger:
    def __init__(self, denies: Sequence[str] = ()) -> None:
        self.mutators: dict[str, Mutator] = {}
        self._may_deny_with_500 = bool(denies)  # the metrics hold no message, so only a trial can tell then
        self._fields: dict[str, set[FieldPath]] = defaultdict(set)

    def enrol(self, webhooks: Iterable[Json]) -> None:
        for webhook in filter(is_mutator, webhooks):
            self.mutators.setdefault(webhook["name"], Mutator(webhook["name"]))

    def add_calls(self, name: str, calls: Calls, *, provoked: bool = False) -> int:
        """Returns how many failed. Failures that a check `provoked`, as by stopping the webhook, do not count."""
        denied = calls.denied if self._may_deny_with_500 else calls.denied - calls.crashed
        failed = 0 if provoked else calls.made - calls.answered - denied
        if min(calls.answered, denied, failed) < 0:  # the API server has restarted, and counts from 0 again
            return 0
        mutator = self.mutators[name]
        mutator.answered += calls.answered
        mutator.denied += denied
        mutator.failed += failed
        return failed

    def add_pods(self, calls: Calls, pods: Sequence[Json], changed: int) -> None:
        """`calls` were made for these pods, of which some were `changed`."""
        called = [name for name in +calls.by_name if name in self.mutators]
        paths = {path for pod in pods for path in builtin_schema().paths_in(pod)}
        for name in called:
            if calls.by_name[name] >= len(pods):
                self._fields[name] |= paths
                self.mutators[name].fields = len(self._fields[name])
            if len(called) == 1:
                self.mutators[name].changed += changed
