"""How a check says what it needs."""

from enum import StrEnum

import pytest

from podconform.cluster.base import Capability
from podconform.common.versions import Feature
from podconform.target.model import Variant


class Trait(StrEnum):
    """What a check may need of the subject."""

    CONFIGURED = "configured"  # its own webhook configuration, which `probe` has only with --configuration
    INSTALLED = "installed"  # its pods and objects, or a node and controllers; `probe` has none of these
    WEBHOOK = "webhook"  # a server that is called, which a policy does not have
    CHART = "chart"  # that it is shipped as a Helm chart


Need = Feature | Variant | Capability | Trait


def requires(*needs: Need) -> pytest.MarkDecorator:
    return pytest.mark.requires(*needs)


def runs_after(check_id: str) -> pytest.MarkDecorator:
    """Places a check of a bundled extension right after another, and not last in its group."""
    return pytest.mark.runs_after(check_id)


def needs_of(item: pytest.Item) -> list[Need]:
    return [need for marker in item.iter_markers("requires") for need in marker.args]
