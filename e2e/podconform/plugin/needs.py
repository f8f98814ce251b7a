"""What a check needs, and the outcome when it is not there."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import pytest

from podconform.cluster.base import Capability
from podconform.common.errors import NotRun, NotRunCause, Unsupported
from podconform.common.versions import GATES, Feature, Version
from podconform.plugin.plan import Plan
from podconform.target.model import Variant

Check = TypeVar("Check", bound=Callable[..., object])
Need = Feature | Variant | Capability
_LACKS = {
    Capability.KUBELET: "has no kubelet",
    Capability.API_RESTART: "cannot restart the API server",
    Capability.BUILT_IMAGES: "cannot build or load images",
    Capability.DISPOSABLE: "may not change a cluster that is not ours",
}


def requires(*needs: Need) -> pytest.MarkDecorator:
    return pytest.mark.requires(*needs)


def needs_chart(check: Check) -> Check:
    """For a check on `admission` that needs the webhook's pods, a node or a controller. `probe` leaves it out."""
    marked: Check = pytest.mark.needs_chart(check)
    return marked


def runs_after(check_id: str) -> pytest.MarkDecorator:
    """Places a check of a bundled extension right after another, and not last in its group."""
    return pytest.mark.runs_after(check_id)


def ensure_met(needs: Sequence[Need], version: Version, plan: Plan) -> None:
    """Raises Unsupported or NotRun. Unsupported comes first, as no other provider would change it."""
    for need in needs:
        if isinstance(need, Feature) and need in GATES and version.minor < GATES[need].since:
            raise Unsupported(f"Kubernetes {version} has no {need.replace('-', ' ')}")
        if isinstance(need, Feature) and need not in plan.target.features:
            raise Unsupported(f"the target does not claim {need}")
        if isinstance(need, Variant) and need not in plan.target.variants:
            raise Unsupported(f"the target has no {need} variant")
    for need in needs:
        if isinstance(need, Capability) and need not in plan.capabilities:
            cause = NotRunCause.NEEDS_KUBELET if need == Capability.KUBELET else NotRunCause.PROVIDER
            raise NotRun(f"the {plan.provider.provider} provider {_LACKS[need]}", cause)
