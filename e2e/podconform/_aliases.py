"""Old names that still work. Every path is below `podconform`."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# An old module is its new one. A package that is gone has no new one, and holds only its old modules.
MODULES = {
    "checks.test_linstor_scheduling": "linstor.test_linstor_scheduling",
    "cluster.embedded.node.mirror": "cluster.embedded.node.informer",
    "core.audit": "",
    "core.audit.hooks": "core.hooks",
    "core.audit.pods": "audit.pods",
    "core.audit.summary": "audit.summary",
    "core.audit.verdicts": "audit.verdicts",
    "core.generation.narrowing": "core.generation.bisection",
    "core.generation.sifting": "core.generation.bisection",
    "core.practice": "core.best_practices",
    "core.probe": "",
    "core.probe.findings": "probe.findings",
    "core.probe.patching": "core.patching",
    "core.probe.review": "core.review",
    "core.probe.shapes": "probe.variants",
    "harness.audit": "",
    "harness.audit.control": "audit.control",
    "harness.audit.course": "audit.runner",
    "harness.audit.observer": "audit.observer",
    "harness.practice": "",
    "harness.practice.configuration": "harness.best_practices.configuration",
    "harness.practice.distributions": "harness.best_practices.distributions",
    "harness.practice.forbidden": "harness.best_practices.forbidden",
    "harness.practice.review": "harness.best_practices.review",
    "harness.probe": "",
    "harness.probe.course": "probe.runner",
    "harness.probe.fields": "probe.fields",
    "harness.probe.webhook": "probe.webhook",
    "harness.site": "harness.environment",
    "harness.storage": "",
    "harness.storage.claims": "linstor.claims",
    "harness.storage.linstor": "linstor.simulator",
    "harness.storage.provisioner": "linstor.provisioner",
}

# By today's module: an old name, to its new one there or to `module:name`. `Class.name` is an attribute or a method;
# given as `module:name`, it is what that function returns for the instance.
NAMES = {
    "audit.observer": {"Scene": "Scenario", "Observer.reach": "coverage"},
    "audit.runner": {"MAX_SCENES": "MAX_SCENARIOS"},
    "audit.verdicts": {"Damage.scene": "scenario", "Observation.scene": "scenario"},
    "cluster.embedded.node.informer": {"Mirror": "Informer"},
    "cluster.embedded.node.probes": {"Verdict": "ProbeState"},
    "cluster.embedded.node.sandbox": {"Sandbox": "PodSandbox"},
    "core.generation.bisection": {"narrow": "bisect", "sift": "drop_rejected", "Sifted": "Bisected"},
    "core.target.placeholders": {"LINSTOR_ENDPOINT": "linstor.simulator:ENDPOINT"},
    "harness.admission": {"Admitted": "AdmissionResult", "Admission.site": "environment"},
    "harness.coexistence.neighbour": {"Deed": "Action"},
    "harness.environment": {"Site": "Environment", "Environment.linstor": "linstor.simulator:simulator_of"},
    "harness.examples": {"parked": "unschedulable", "with_part": "with_overlay"},
    "harness.field_sweep": {"Reach": "harness.fields:FieldCoverage", "ClusterFields": "harness.fields:ClusterFields"},
    "harness.isolation": {"Census": "PodOwners"},
    "harness.pod_fields": {"Swept": "SweepResult", "SweepResult.harm": "failures", "SweepResult.reach": "coverage"},
    "harness.release": {"Release.spoil": "mark_dirty", "Release.let_controls_pass": "add_bypass_condition"},
    "plugin.fixtures": {"SITES": "ENVIRONMENTS", "nodes": "linstor.plugin:nodes", "storage": "linstor.plugin:storage"},
    "plugin.plan": {"Plan.site": "environment"},
    "plugin.session": {
        name: f"plugin.collection:{name}"
        for name in ("id_of", "version_of", "pytest_generate_tests", "pytest_collection_modifyitems")
    },
    "probe.fields": {"FieldTrial": "ProbeSweep", "MAX_REVIEWS": "harness.field_sweep:ATTEMPTS"},
    "probe.findings": {"Check": "ProbeCheck", "Findings": "ProbeFindings"},
    "probe.variants": {"shapes_of": "variants_of", "with_defaults": "core.pods.defaults:with_defaults"},
}

# An old keyword argument, to its new name and to what takes it, by today's module.
ARGUMENTS = {
    ("site", "environment"): {
        "harness.admission": ["Admission.__init__"],
        "harness.best_practices.distributions": ["suffixed_images"],
        "harness.coexistence.neighbour": ["Neighbour.__init__"],
        "harness.tls.cert_manager": ["has_cert_manager", "running_cert_manager"],
        "harness.tls.own_secret": ["install_with_own_secret"],
        "linstor.provisioner": ["simulated_nodes"],
    },
    ("harm", "failures"): {"harness.pod_fields": ["SweepResult.__init__"]},
    ("reach", "coverage"): {"harness.pod_fields": ["SweepResult.__init__"]},
    ("deed", "action"): {"harness.coexistence.neighbour": ["asking_for", "Neighbour.expect_kept"]},
    ("scene", "scenario"): {
        "audit.observer": ["Observer.observe"],
        "audit.verdicts": ["Damage.__init__", "Observation.__init__"],
    },
}


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "podconform":
            return None
        if module in MODULES:
            return ModuleSpec(name, _Moved(), is_package=not MODULES[module])
        if module in NAMES or any(module in takers for takers in ARGUMENTS.values()):
            spec = PathFinder.find_spec(name, path)
            loader: Any = spec and spec.loader
            if loader:
                loader.exec_module = functools.partial(_execute, loader.exec_module, module)
            return spec
        return None


class _Moved(Loader):
    def exec_module(self, module: ModuleType) -> None:
        if new := MODULES[module.__name__.removeprefix("podconform.")]:
            sys.modules[module.__name__] = importlib.import_module(f"podconform.{new}")


def _execute(execute: Callable[[ModuleType], None], path: str, module: ModuleType) -> None:
    execute(module)
    names = NAMES.get(path, {})

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        home, _, new = names[name].rpartition(":")
        return functools.reduce(getattr, new.split("."), importlib.import_module(f"podconform.{home or path}"))

    vars(module)["__getattr__"] = find
    for old, new in names.items():
        if "." in old and ":" in new:
            computed = functools.cached_property(functools.partial(lambda old, self: find(old)(self), old))
            computed.__set_name__(*_holder(module, old))
            setattr(*_holder(module, old), computed)
        elif "." in old:
            setattr(*_holder(module, old), _forward(new))
    for (old, new), takers in ARGUMENTS.items():
        for holder, name in (_holder(module, taker) for taker in takers.get(path, [])):
            setattr(holder, name, _accepting(old, new, getattr(holder, name)))


def _holder(module: ModuleType, dotted: str) -> tuple[Any, str]:
    owner, _, name = dotted.rpartition(".")
    return getattr(module, owner) if owner else module, name


def _forward(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


def _accepting(old: str, new: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **{new if key == old else key: value for key, value in keywords.items()})

    return call


def install() -> None:
    sys.meta_path.insert(0, _Finder())
