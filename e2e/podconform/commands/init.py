"""`podconform init`: prints a first target file, with no cluster."""

import csv
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from podconform.common.errors import CannotTell
from podconform.common.input_text import read_text
from podconform.common.manifests import KUSTOMIZATIONS, manifest_files
from podconform.common.objects import Json, dig, leaves, merge_values, nested
from podconform.common.redaction import redact
from podconform.common.text import abridged, one_line
from podconform.common.versions import Feature
from podconform.deploy.sources import render
from podconform.pods.workloads import pod_spec_of
from podconform.target.draft import FILL_IN, Draft, as_text
from podconform.target.file import locate, source_key
from podconform.target.model import Chart, PlainSource, Variant
from podconform.target.overrides import Overrides
from podconform.target.survey import (
    fails_closed,
    features_in,
    plain_name,
    pod_mutators,
    shared_objects,
    uses_cert_manager,
)
from podconform.tools.helm import Helm, HelmError

_MOST_REQUIRED_VALUES = 10
_SERVED = ",".join(f"cert-manager.io/v1{kind}" for kind in ("", "/Certificate", "/Issuer", "/ClusterIssuer"))
# The key of a value that may switch a state on, what it is and must become, and what shows the state.
_SWITCHES = {
    Variant.FAIL_CLOSED: ("failurepolicy$", "Ignore", "Fail", fails_closed),
    Variant.CERT_MANAGER: ("cert-?manager", False, True, uses_cert_manager),
}


def init(references: Sequence[str], overrides: Overrides, chart_version: str = "") -> int:
    for reference in references:
        if "://" not in reference and not os.path.exists(locate(reference, Path())):  # noqa: PTH110 - it never raises
            raise CannotTell(f"cannot find {reference}; name a chart, a Kustomize folder, or files of objects")
    keys = {source_key(reference, Path()) for reference in references}
    if len(references) > 1 and keys != {"files"}:
        raise CannotTell("name one chart or one Kustomize folder; only files of objects can be several")
    if keys != {"chart"} and (overrides.has_values or chart_version):
        raise CannotTell(f"--values, --set and --chart-version are for a chart, and {references[0]} is none")
    if chart_version and "://" not in references[0]:
        raise CannotTell(f"--chart-version is for a chart that helm pulls, and {references[0]} is local")
    try:
        draft = _of_chart(references[0], overrides, chart_version) if "chart" in keys else _of_plain(references, *keys)
        if not pod_mutators(draft.objects) and not any(map(pod_spec_of, draft.objects)):
            raise CannotTell(f"{', '.join(references)} holds no workload, and no webhook or bound policy for pods")
        text = as_text(draft)
    except CannotTell as error:
        if keys == {"files"} and (found := _sources_below(Path(references[0]))):  # a project's root, perhaps
            raise CannotTell(f"{error}; did you mean {abridged(found, most=6)}?") from None
        raise
    except (KeyError, TypeError, AttributeError) as error:  # no API server has validated these objects
        raise CannotTell(f"{', '.join(references)} has an object that Kubernetes would refuse: {error!r}") from None
    print(text, end="")
    return 0


def _sources_below(folder: Path) -> list[str]:
    names = "Chart.yaml", *KUSTOMIZATIONS
    return [
        str(file.parent) for name in names for depth in (1, 2, 3) for file in sorted(folder.glob("*/" * depth + name))
    ]


def _of_plain(references: Sequence[str], key: str) -> Draft:
    paths = [locate(reference, Path()) for reference in references]
    if key == "kustomize":
        objects = render(PlainSource(kustomize=paths[0]))
    else:
        objects = render(PlainSource(files=tuple(file for path in paths for file in manifest_files(path))))
    source = {key: references[0] if key == "kustomize" else list(references)}
    titles = [obj["metadata"]["name"] for obj in objects if obj["kind"] in ("Deployment", "DaemonSet", "StatefulSet")]
    name = plain_name([*titles, paths[0].stem][0].removesuffix("-controller-manager"), "webhook")
    return Draft(name, source, objects, features=features_in(objects), variants=_as_shipped(objects))


def _of_chart(reference: str, overrides: Overrides, version: str) -> Draft:
    chart = Chart(reference if "://" in reference else locate(reference, Path()), overrides.laid_over({}), version)
    try:
        helm = Helm(Path(os.devnull))
        title, defaults = helm.show("chart", chart).get("name", ""), helm.show("values", chart)
    except HelmError as error:
        raise CannotTell(str(error)) from None
    name = plain_name(str(title), "webhook")
    required, objects = _render_with_required(chart, name)
    chart = replace(chart, values=merge_values(chart.values, required))

    set_keys = replace(overrides, values=()).laid_over({})
    inline = merge_values(_without_secrets(_only(chart.values, set_keys)), required)
    files = [file for row in csv.reader(overrides.values) for file in row]
    keys = {"chart": reference, "chartVersion": version, "valuesFiles": files, "values": inline}
    features = features_in(objects)
    if not shared_objects(objects, render(chart, "another")):
        features[Feature.MULTIPLE_RELEASES] = "its objects are named after the release"
    variants = _switchable(chart, name, defaults, objects) | _as_shipped(objects)
    return Draft(name, {key: value for key, value in keys.items() if value}, objects, defaults, features, variants)


def _only(values: Json, shape: Json) -> Json:
    """The values under the keys of `shape`. A list is taken whole: --set may have changed one item of a file's."""
    return {
        key: _only(values[key], inner) if isinstance(inner, dict) and isinstance(values[key], dict) else values[key]
        for key, inner in shape.items()
    }


def _without_secrets(value: Any, key: str = "") -> Any:
    """A target file is printed, and then committed."""
    if isinstance(value, dict):
        return {name: _without_secrets(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, f"{key}[{index}]") for index, item in enumerate(value)]
    if redact(str(value), only_credentials=True) == str(value):
        return value
    advice = f"{key} looks like a credential, so the draft says {FILL_IN}; give it to `run` with --set"
    print(f"podconform: warning: {one_line(advice)}", file=sys.stderr)
    return FILL_IN


def _render_with_required(chart: Chart, name: str) -> tuple[Json, list[Json]]:
    """Gives a word to each value that a template marks as `required`, so that there are objects to look at."""
    required: Json = {}
    for _ in range(_MOST_REQUIRED_VALUES):
        try:
            return required, render(replace(chart, values=merge_values(chart.values, required)), name)
        except CannotTell as error:
            refusal, key = error, _required_key(chart, str(error))
        if not key or dig(required, *key):
            break
        required = merge_values(required, nested(key, FILL_IN))
    advice = "" if "helm dependency" in str(refusal) else "; if it needs values, give them with --values or --set"
    raise CannotTell(f"{refusal}{advice}")


def _required_key(chart: Chart, complaint: str) -> list[str]:
    place = re.search(r"execution error at \([^/]+/(templates/[^:]+):(\d+):", complaint)
    if not place or not (file := Path(chart.source, place[1])).is_file():
        return []
    line = "".join(read_text(file).split("\n")[int(place[2]) - 1 :][:1])
    keys = re.findall(r"\.Values\.([\w.]+)", re.sub(r'"[^"]*"', "", line)) if "required" in line else []
    return keys[-1].split(".") if keys else []


def _as_shipped(objects: Sequence[Json]) -> Json:
    states = {
        Variant.FAIL_CLOSED: fails_closed(objects),
        Variant.CERT_MANAGER: uses_cert_manager(objects),
    }
    return {str(variant): {} for variant, holds in states.items() if holds}


def _switchable(chart: Chart, name: str, defaults: Json, objects: Sequence[Json]) -> Json:
    """The states that one value brings about, as a render shows."""
    variants: Json = {}
    for variant, (key, old, new, holds) in _SWITCHES.items():
        for at, value in leaves(merge_values(defaults, chart.values)) if not holds(objects) else ():
            if value == old and variant not in variants and re.search(key, ".".join(map(str, at)), re.IGNORECASE):
                with suppress(CannotTell):
                    switched = replace(chart, values=merge_values(chart.values, nested(at, new)))
                    if holds(render(switched, name, "default", f"--api-versions={_SERVED}")):
                        variants[str(variant)] = nested(at, new)
    return variants
