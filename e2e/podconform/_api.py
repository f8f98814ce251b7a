"""The public API, which `podconform` itself serves. docs/own-checks.md describes each name."""

from podconform.cluster.base import Capability
from podconform.common.errors import Inconclusive, Unsupported, precondition
from podconform.common.objects import Json, dig, merge_values, name_of
from podconform.common.versions import Feature
from podconform.common.waiting import TimedOut, consistently, eventually, expect, scaled
from podconform.deploy.environment import Environment, Extension
from podconform.deploy.examples import Examples, named, unschedulable, with_overlay
from podconform.deploy.release import Release
from podconform.deploy.sandbox import Sandbox
from podconform.engine.admission import Admission, AdmissionResult
from podconform.engine.outages import Outages
from podconform.engine.result import Findings
from podconform.kube.api import CONTROL_MANAGER, ApiError
from podconform.plugin.needs import requires, runs_after
from podconform.target.model import Build, Image, Target, Variant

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
