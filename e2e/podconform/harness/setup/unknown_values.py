"""Finds values that the chart does not have. Helm takes them in silence, and the defaults would be tested."""

import difflib
import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from podconform.cluster.helm import HelmError
from podconform.core.objects import Json, merge_values
from podconform.core.target import placeholders
from podconform.harness.environment import Environment

Keys = tuple[str, ...]
_MOST_TRIED = 12  # for each set of values, as each key costs a render


def unknown_values(environment: Environment) -> Iterator[str]:
    """A key counts if values.yaml lacks it and the objects are the same without it: charts leave optional keys out."""
    target = environment.target
    if target.plain or not (target.chart.values or any(target.variants.values())):
        return
    try:
        defaults = environment.helm.show("values", target.chart)
    except HelmError:  # the install says why
        return
    known = dict.fromkeys([placeholders.TLS_SECRET_NAME, placeholders.TLS_CA_BUNDLE], "dGxz") | environment.known

    def rendered(values: Json) -> set[tuple[Keys, str]]:
        return set(_flat(environment.installer.render(replace(target.chart, values=values))))

    sets = {"values": target.chart.values} | {f"variants.{name}": values for name, values in target.variants.items()}
    for title, own in sets.items():
        if not (suspects := list(islice(_not_among(placeholders.fill(own, known), defaults), _MOST_TRIED))):
            continue
        values = placeholders.fill(merge_values(target.chart.values, own), known)
        first, again = rendered(values), None
        for keys, meant in suspects if first else ():
            differing = {at for at, _ in first ^ rendered(_without(values, keys))}
            if differing:  # perhaps only in a generated certificate
                again = again or rendered(values)
                differing -= {at for at, _ in first ^ again}
            if not differing:
                hint = f"; did you mean {meant}?" if meant else ""
                key = ".".join(keys)
                yield f"`{title}` sets {key}, which is not in the chart's values.yaml and changes nothing{hint}"


def _not_among(values: Json, defaults: Json, at: Keys = ()) -> Iterator[tuple[Keys, str]]:
    """Each with the key that was perhaps meant."""
    for key, value in values.items():
        if key not in defaults:
            close = difflib.get_close_matches(key, list(defaults), n=1)
            yield (*at, key), ".".join([*at, *close]) if close else ""
        elif isinstance(value, dict) and isinstance(defaults[key], dict):
            yield from _not_among(value, defaults[key], (*at, key))


def _without(values: Json, keys: Keys) -> Json:
    if keys[1:]:
        return values | {keys[0]: _without(values[keys[0]], keys[1:])}
    return {key: value for key, value in values.items() if key != keys[0]}


def _flat(value: Any, at: Keys = ()) -> Iterator[tuple[Keys, str]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(item, (*at, str(key)))
    else:
        yield at, json.dumps(value)
