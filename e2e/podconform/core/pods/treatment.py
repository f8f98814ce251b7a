"""What a webhook did to one container, in a form that can be compared with what it did to another."""

from collections import Counter
from collections.abc import Iterable

from podconform.core.pods.changes import Change


def changes_to(container: str, changes: Iterable[Change]) -> list[Change]:
    """`container` is a path, such as `spec.containers[app]`."""
    return [change for change in changes if change.path.startswith(f"{container}.")]


def lacking(given: Iterable[Change], other: Iterable[Change]) -> list[Change]:
    """Those of `given` with no counterpart in `other`. Names and values may hold the container's name, or be random."""
    left = Counter(change.field_path for change in other)
    missing = []
    for change in given:
        left[change.field_path] -= 1
        if left[change.field_path] < 0:
            missing.append(change)
    return missing
