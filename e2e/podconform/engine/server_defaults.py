"""Asks the API server for its defaults. It puts one in the place of a lost field, which can hide the loss."""

import copy
from dataclasses import replace
from typing import Any

from podconform.common.documents import Location
from podconform.common.objects import Json
from podconform.engine.senders import Sender
from podconform.engine.trial import is_about_the_pod
from podconform.kube.api import ApiError
from podconform.pods.diff import diff_pods
from podconform.pods.generation.bisection import Batch
from podconform.pods.generation.pods import batches, build_pod


def default_at(sender: Sender, pod: Json, location: Location) -> Any:
    """What the pod gets there when it says nothing; None if it gets nothing, or must say something."""
    without = copy.deepcopy(pod)
    if not isinstance(parent := value_at(without, location[:-1]), dict):
        return None
    parent.pop(location[-1], None)
    return value_at(_control(sender, without), location)


def with_other_values(sender: Sender, base: Json) -> list[Batch]:
    """The sender's samples, and another valid value for each enumeration whose sample is its default."""
    schema, samples = sender.fields.schema, [sample for batch in sender.fields.batches for sample in batch]
    fields, others, chosen = dict(schema.walk()), [], {}
    for sample in samples:
        field, value = fields[sample.path], sample.settings[sample.path]
        if field.shape != "one" or len(field.choices) < 2:
            continue
        alternatives = [
            replace(sample, settings=sample.settings | {sample.path: c}) for c in field.choices if c != value
        ]
        key = fields[sample.path[:-1]].type, sample.path[-1]  # a default belongs to the type, wherever it is used
        if key not in chosen:
            pod, *pods = (build_pod(schema, [one], base) for one in (sample, *alternatives))
            is_default = any(default_at(sender, pod, c.place.location) == value for c in diff_pods(pod, pods[0])[:1])
            chosen[key] = next((n for n, other in enumerate(pods) if is_default and _control(sender, other)), None)
        if (number := chosen[key]) is not None:
            others.append(alternatives[number])
    return list(batches(samples + others))


def value_at(value: Any, location: Location) -> Any:
    try:
        for step in location:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _control(sender: Sender, pod: Json) -> Json | None:
    try:
        return sender.control(pod)
    except ApiError as error:
        if not is_about_the_pod(error):
            raise
        return None
