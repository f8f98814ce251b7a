"""Times, ids and random names: what a webhook writes anew on each call, and so is no sign of a second mutation."""

import re
from collections import Counter
from collections.abc import Iterable

from podconform.core.pods.changes import Change, Kind


def without_stamps(changes: Iterable[Change], stamps: Iterable[Change]) -> list[Change]:
    """`stamps` is how two answers for one pod differ. Each excuses one change like it."""
    left = Counter(map(_likeness, stamps))
    kept = []
    for change in changes:
        left[_likeness(change)] -= 1
        if left[_likeness(change)] < 0:
            kept.append(change)
    return kept


def _likeness(change: Change) -> tuple[object, ...]:
    if change.kind != Kind.CHANGED:
        return change.kind, change.field_path  # an entry's name may be what is random
    # A value that gains one more time on each call gains a separator too.
    return change.path, re.sub(r"[\w+/=.-]", "", str(change.after))
