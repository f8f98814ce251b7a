"""The draft as commented YAML. A source's text enters only through `_flow` and `_comment`, so it stays text."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from podconform.common.documents import dump_yaml, plain_value
from podconform.common.objects import Json, leaves
from podconform.common.text import one_line
from podconform.common.versions import Feature
from podconform.target.model import split_reference
from podconform.target.survey import (
    Labels,
    UsedImage,
    excluding,
    images_in,
    namespace_wanted,
    pod_mutators,
    triggering,
    undefined_kinds,
)
from podconform.target.validation import problems

FILL_IN = "fill-me-in"
_ENTRYPOINT = "entrypoint"


@dataclass
class Draft:
    name: str
    source: Json  # the keys that name it, and its values
    objects: Sequence[Json]
    defaults: Json = field(default_factory=dict)  # of a chart's values
    features: Mapping[Feature, str] = field(default_factory=dict)  # each with what shows it
    variants: Json = field(default_factory=dict)


def as_text(draft: Draft) -> str:
    webhooks = pod_mutators(draft.objects)
    parts = [_source(draft), _images(draft), _pods(webhooks), _owns(), _features(draft), _rest(draft)]
    return "\n\n".join(filter(None, map("\n".join, parts))) + "\n"


def _source(draft: Draft) -> Iterator[str]:
    yield from _comment("Drafted by `podconform init`. Paths are relative to this file: save it in the folder where")
    yield from _comment("you ran that, and then run `podconform run --target FILE`.")
    yield f"name: {_flow(draft.name)}"
    for key, value in draft.source.items():
        if key == "values" and FILL_IN in _flow(value):
            yield from _comment(f"The chart requires these. Replace {FILL_IN} where the webhook needs a real value.")
        yield f"{key}: {_flow(value)}"
    if "chart" in draft.source and (wanted := namespace_wanted(draft.objects, "default")):
        yield from _comment("The chart puts objects there, wherever it is installed.")
        yield f"namespace: {_flow(wanted)}"
    if kinds := undefined_kinds(draft.objects):
        yield from _comment(f"It does not define {', '.join(kinds)}. Name a chart or a file that does:")
        yield "# prerequisites: [crds.yaml]"


def _images(draft: Draft) -> Iterator[str]:
    if not (images := images_in(draft.objects)):
        return
    yield from _comment(
        "kind runs these images. The embedded provider has no containers, and runs a local command for each program: "
        "build those that the webhook needs, and fill in their `programs`. It leaves the others out."
    )
    yield "images:"
    for name, image in images.items():
        repository, tag = split_reference(image.reference)
        keys = {"repository": repository, "tag": tag}
        if any(at[:1] == ("images",) for at, _ in problems({"images": {name: keys}})):  # a word for a build to replace
            keys = {"repository": f"podconform.local/{name}", "tag": "latest"}
            keys |= {} if "chart" in draft.source else {"replaces": image.reference}
        yield f"  {_flow(name)}:"
        yield from _comment(f"In {', '.join(dict.fromkeys(image.users))}.", "    ")
        yield from (f"    {key}: {_flow(value)}" for key, value in keys.items())
        yield "    # programs:"
        for program in dict.fromkeys(image.programs):
            yield f"    #   {_flow(program)}: {_flow([f'./bin/{name if program == _ENTRYPOINT else program}'])}"
        yield "    # To build it from source on kind:"
        yield "    # build: {context: .}"
        if "chart" in draft.source:
            yield from _comment(f"`values` must then give it to the chart: {_image_values(name, image, draft)}", "    ")


def _image_values(name: str, image: UsedImage, draft: Draft) -> str:
    repository, tag = split_reference(image.reference)
    defaults = dict(leaves(draft.defaults))
    for at, value in defaults.items():
        key = ".".join(map(str, at))
        if value == repository:
            beside = [(*at[:-1], word) for word in ("tag", "release", "version") if (*at[:-1], word) in defaults]
            tags = [f"{'.'.join(map(str, where))} as ${{image.{name}.tag}}" for where in beside[:1]]
            return ", and ".join([f"{key} as ${{image.{name}.repository}}", *tags]) + "."
        if value == f"{repository}:{tag}":
            return f"{key} as ${{image.{name}}}."
    return f"use ${{image.{name}.repository}} and ${{image.{name}.tag}}."


def _pods(webhooks: Sequence[Json]) -> Iterator[str]:
    reaching = triggering(webhooks)
    trigger, *others = reaching or [Labels({}, {})]
    if trigger.namespace:
        yield from _comment("From the webhook's namespaceSelector.")
        yield f"namespaceLabels: {_flow(trigger.namespace)}"
    yield "pods:"
    if not webhooks:
        found = "The objects register no mutating webhook for new pods. It may register itself, or be switched off."
    else:
        found = "These labels meet its selectors." if reaching else "No labels meet its selectors."
    yield from _comment(f"What makes the webhook change a pod. {found}", "  ")
    yield from _comment("Add whatever else it looks for, such as an annotation or spec.serviceAccountName.", "  ")
    yield "  mutated:"
    for labels in trigger, *others:
        for webhook in (webhook for webhook in webhooks if labels.reach([webhook])):
            conditions = [" ".join(str(c.get("expression")).split()) for c in webhook.get("matchConditions") or []]
            yield from _comment(f"For {webhook.get('name')}{', if: '.join(['', *conditions])}", "    ")
        pod = {"metadata": {"labels": labels.pod}}
        is_at_home = labels.namespace == trigger.namespace
        yield f"    - {_flow(pod if is_at_home else {'pod': pod, 'namespaceLabels': labels.namespace})}"
    yield from _comment("Pods that it is called for and leaves as they are, such as one that opts out.", "  ")
    yield "  # untouched:"
    yield '  #   - metadata: {annotations: {example.com/inject: "false"}}'
    if reaching and not Labels(trigger.namespace, {}).reach(webhooks):
        yield from _comment("Pods that it is never called for.", "  ")
        yield "  unseen:"
        yield "    - metadata: {labels: {}}"
    yield from _comment("Objects that those pods need, such as a ServiceAccount.")
    yield "# manifests: [service-account.yaml]"
    if exclusions := excluding(webhooks, trigger) if reaching else []:
        yield from _comment("Labels that its selectors rule out.")
        yield "exclusions:"
        for labels in exclusions:
            key = "namespaceLabels" if labels.namespace else "podLabels"
            yield f"  - {key}: {_flow(labels.namespace | labels.pod)}"


def _owns() -> Iterator[str]:
    yield from _comment(
        "The fields of a pod that the webhook may change, as JSON pointers. While the list is empty, a run stops after "
        "the first pods, and prints the pointers for what the webhook changed in them."
    )
    yield "owns: []"


def _features(draft: Draft) -> Iterator[str]:
    if draft.features:
        yield from _comment("Their checks run without these claims too. With one, a release that loses it fails.")
        yield "features:"
        yield from (f"  - {feature}  # {why}" for feature, why in draft.features.items())


def _rest(draft: Draft) -> Iterator[str]:
    if draft.variants:
        yield from _comment("The values for a state that some checks need. {} means that it is shipped so.")
        yield "variants:"
        yield from (f"  {name}: {_flow(values)}" for name, values in draft.variants.items())
    yield from _comment("To accept a failure for now, give the check's id and a reason.")
    yield "# waivers:"
    yield "#   image-volumes/kept-on-mutated-pod: Mended in the next release."


def _comment(text: str, indent: str = "") -> list[str]:
    start = f"{indent}# "
    words = one_line(text, limit=1000)
    return textwrap.wrap(words, 110, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if (
        isinstance(value, str)
        and re.fullmatch(r"(?a)([A-Za-z/]|\.\.?/)[-\w./]*", value)
        and plain_value(value) == value
    ):
        return value
    return dump_yaml(value).removesuffix("...\n").strip()
