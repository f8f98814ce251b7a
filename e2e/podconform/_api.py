"""The public API, which `podconform` itself serves. docs/python-api.md describes each name."""

from podconform.cluster.base import Capability
from podconform.common.errors import Inconclusive, Unsupported, precondition
from podconform.common.objects import Json, dig, merge_values, name_of, title_of
from podconform.common.timeouts import Timeout
from podconform.common.versions import Feature
from podconform.common.waiting import TimedOut, consistently, eventually, expect, scaled
from podconform.deploy.environment import Environment, Extension
from podconform.deploy.examples import Examples, named, unschedulable, with_overlay
from podconform.deploy.release import Release
from podconform.deploy.sandbox import Sandbox
from podconform.engine.admission import Admission
from podconform.engine.load import steady_load
from podconform.engine.outages import Outages
from podconform.engine.result import AdmissionResult, Findings
from podconform.engine.trial import Fate, Trials, conclude
from podconform.kube.api import CONTROL_MANAGER, ApiError
from podconform.plugin.needs import Trait, requires, runs_after
from podconform.pods.changes import describe
from podconform.target.model import Build, Image, Target, Variant

__all__ = [  # noqa: RUF022 - by purpose
    # Fixtures' types
    "Admission", "AdmissionResult", "Environment", "Examples", "Findings", "Release", "Sandbox", "Target",
    # Declaring a check
    "requires", "runs_after", "Capability", "Feature", "Trait", "Variant",
    # Outcomes
    "expect", "precondition", "ApiError", "Inconclusive", "TimedOut", "Unsupported",
    # Many pods
    "Fate", "Trials", "conclude", "describe", "steady_load",
    # Waiting
    "consistently", "eventually", "scaled", "Timeout",
    # Objects
    "Json", "dig", "merge_values", "name_of", "named", "title_of", "unschedulable", "with_overlay",
    # Extensions
    "CONTROL_MANAGER", "Build", "Extension", "Image", "Outages",
]  # fmt: skip
