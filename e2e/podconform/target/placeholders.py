"""`${...}` in a target's values: things that are known only once a cluster runs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from podconform.common.catalogue import EXTENSIONS
from podconform.common.documents import Location
from podconform.target.model import ImageReference

TLS_SECRET_NAME = "tls.secretName"
TLS_CA_BUNDLE = "tls.caBundle"
KUBE_SCHEDULER = "kube-scheduler"  # the image that --kube-scheduler-image names

# Only our own prefixes, so that a shell's ${HOME} in a chart's values stays as it is. Slips match, to be refused.
_PREFIXES = "|".join(["images?", "tls", *(bundled.name for bundled in EXTENSIONS)])
_PLACEHOLDER = re.compile(r"\$\{( *(?:" + _PREFIXES + r")\.[^{}]*)\}")


def of_image(name: str, reference: ImageReference) -> dict[str, str]:
    prefix = f"image.{name}"
    return {prefix: str(reference), f"{prefix}.repository": reference.repository, f"{prefix}.tag": reference.tag}


def of_images(names: Iterable[str]) -> set[str]:
    return {key for name in names for key in of_image(name, ImageReference("", ""))}


def used_in(value: Any, at: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str):
        yield from ((at, name) for name in _PLACEHOLDER.findall(value))
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from used_in(item, (*at, key))


def fill(value: Any, known: Mapping[str, str]) -> Any:
    """A key whose placeholder has no value in this run is left out, so that the chart's default holds."""

    def is_known(item: Any) -> bool:
        return not isinstance(item, str) or all(name in known for name in _PLACEHOLDER.findall(item))

    if isinstance(value, dict):
        return {key: fill(item, known) for key, item in value.items() if is_known(item)}
    if isinstance(value, list):
        return [fill(item, known) for item in value if is_known(item)]
    return _PLACEHOLDER.sub(lambda match: known[match[1]], value) if isinstance(value, str) else value
