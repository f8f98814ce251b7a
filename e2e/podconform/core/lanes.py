"""Which checks of one version share a control plane, when a run has several.

A check that disturbs the release mostly waits: for pods to start, to drain and to go. Such checks cannot share a
cluster, whose metrics prove each call for a whole webhook. On control planes of their own, their waits overlap.
"""

from collections.abc import Collection

from podconform.core.target.model import Target

_LANE_OF_GROUP = {
    "selector-isolation": "release",
    "cert-rotation": "release",
    "upgrade": "upgrades",
    "availability": "outages",
}
# Roughly, for linstor-scheduler. Only their proportions matter.
_SECONDS = {"outages": 85, "earlier-charts": 75, "upgrades": 65, "pods": 30, "release": 25}
_MOST_PLANES = 4  # with more, the longest lane would still end last
_WORTH_ANOTHER_START = 20  # checks


def lane_of(check_id: str, target: Target) -> str:
    """A user's own checks stay together, in their order."""
    if check_id == "upgrade/from-earlier-charts" and target.upgrade_from:
        return "earlier-charts"
    return _LANE_OF_GROUP.get(check_id.partition("/")[0], "pods")


def count_planes(check_ids: Collection[str], target: Target) -> int:
    """How many control planes these checks can use."""
    if len(check_ids) < _WORTH_ANOTHER_START:
        return 1
    return min(_MOST_PLANES, len({lane_of(check_id, target) for check_id in check_ids}))


def assign_planes(check_ids: Collection[str], target: Target, planes: int) -> dict[str, int]:
    """Each check's control plane. The longest lane that is left goes to the plane with the least work."""
    lanes = {check_id: lane_of(check_id, target) for check_id in check_ids}
    work, plane_of = [0] * planes, {}
    for lane in sorted(set(lanes.values()), key=_SECONDS.__getitem__, reverse=True):
        plane_of[lane] = work.index(min(work))
        work[plane_of[lane]] += _SECONDS[lane]
    return {check_id: plane_of[lane] for check_id, lane in lanes.items()}
