"""Which checks of one version share a control plane, when a run has several.

A check that disturbs the release mostly waits: for pods to start, to drain and to go. Such checks cannot share a
cluster, whose metrics prove each call for a whole webhook. On control planes of their own, their waits overlap.
"""

from collections.abc import Collection

from podconform.core.target.model import Target

_LANE_OF_GROUP = {
    "selector-isolation": "lifecycle",
    "cert-rotation": "lifecycle",
    "upgrade": "lifecycle",
    "availability": "outages",
}
_WORTH_ANOTHER_START = 20  # checks


def lane_of(check_id: str, target: Target) -> str:
    """The lanes take about as long as each other. A user's own checks stay together, in their order."""
    if check_id == "upgrade/from-earlier-charts" and target.upgrade_from:
        return "earlier-charts"
    return _LANE_OF_GROUP.get(check_id.partition("/")[0], "pods")


def count_lanes(check_ids: Collection[str], target: Target) -> int:
    if len(check_ids) < _WORTH_ANOTHER_START:
        return 1
    return len({lane_of(check_id, target) for check_id in check_ids})
