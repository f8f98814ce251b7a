"""The public API, which `podconform` itself serves. docs/own-checks.md describes each name."""

from podconform.cluster.api import CONTROL_MANAGER, ApiError
from podconform.cluster.base import Capability
from podconform.cluster.waiting import TimedOut, consistently, eventually, expect, scaled
from podconform.core.errors import Inconclusive, Unsupported, precondition
from podconform.core.images import Build, Image
from podconform.core.objects import Json, dig, merge_values, name_of
from podconform.core.target.model import Target, Variant
from podconform.core.versions import Feature
from podconform.harness.admission import Admission, AdmissionResult
from podconform.harness.availability.outages import Outages
from podconform.harness.environment import Environment, Extension
from podconform.harness.examples import Examples, named, unschedulable, with_overlay
from podconform.harness.findings import Findings
from podconform.harness.release import Release
from podconform.harness.sandbox import Sandbox
from podconform.plugin.needs import requires, runs_after

__all__ = [  # noqa: RUF022 - by purpose
    # Fixtures' types
    "Admission", "AdmissionResult", "Environment", "Examples", "Findings", "Release", "Sandbox", "Target",
    # Declaring a check
    "requires", "runs_after", "Capability", "Feature", "Variant",
    # Outcomes
    "expect", "precondition", "ApiError", "Inconclusive", "TimedOut", "Unsupported",
    # Waiting
    "consistently", "eventually", "scaled",
    # Objects
    "Json", "dig", "merge_values", "name_of", "named", "unschedulable", "with_overlay",
    # Extensions
    "CONTROL_MANAGER", "Build", "Extension", "Image", "Outages",
]  # fmt: skip
