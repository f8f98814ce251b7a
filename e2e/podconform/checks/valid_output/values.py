"""The longest and the oddest value for each free string of a generated pod.

No limit is written down for any field. Each string starts in its most extreme form, and takes the next milder one for
as long as the API server complains of it.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from podconform import Json
from podconform.pods.generation.samples import Sample
from podconform.pods.schema import POD, Field, FieldPath, builtin_schema

LONGEST_SUBDOMAIN = 253
LONGEST_LABEL = 63
_LONGEST_PORT_NAME = 15

Style = Callable[[FieldPath, int], list[str]]  # the forms for a field, most extreme first; the number makes them unique
_Slot = tuple[FieldPath, str]  # strings that take the same form

_FREE = re.compile(r"sample[a-z0-9-]*")  # what the generator writes where any word will do
_KEY = "#key"
_ODD_TEXT = "a \"b\" 'c' \\ ~1/ {{ d }} $(E) %s #: [f], \u00e9\u4e16\U0001f600\n\tg"
# Where these name a volume or a claim of the pod, all must change alike.
_SHARED_NAMES = {
    *((owner, "name") for owner in ("volumes", "volumeMounts", "volumeDevices", "resourceClaims", "claims")),
    ("fileKeyRef", "volumeName"),
}
_MAX_DEPTH = 5  # deeper strings are a selector's or a projection's, and take many more pods


def dns_name(start: str, length: int) -> str:
    """With a dot wherever a label is full."""
    name = start.ljust(length, "x")
    return "".join("." if at % (LONGEST_LABEL + 1) == LONGEST_LABEL else char for at, char in enumerate(name))


def _longest(path: FieldPath, number: int) -> list[str]:
    lengths = [10_000] if _is_text(path) else [LONGEST_SUBDOMAIN, LONGEST_LABEL, _LONGEST_PORT_NAME]
    return [dns_name(f"long{number}", length) for length in lengths]


def _punctuated(path: FieldPath, number: int) -> list[str]:
    if _is_text(path):
        return [f"{_ODD_TEXT}{number}"]
    # The API server takes any string as the name of another object, but no object could have the first form.
    is_reference = path[-1].endswith("Name") or (path[-1] == "name" and path[-2] != "env")
    return [*([] if is_reference else [f"Odd_{number}.A-z"]), f"0dd.{number}-z", f"0dd--{number}"]


def _numeric(_: FieldPath, number: int) -> list[str]:
    """A webhook that fills in a YAML template reads these back as numbers."""
    return [str(1000 + number)]


STYLES: dict[str, Style] = {"the longest": _longest, "punctuated": _punctuated, "all-digit": _numeric}


def has_free_string(sample: Sample) -> bool:
    is_handler = any(step == "lifecycle" or step.endswith("Probe") for step in sample.path)
    return len(sample.path) <= _MAX_DEPTH and not is_handler and bool(_FREE.search(repr(sample.settings[sample.path])))


class Restyler:
    """Rewrites generated pods in one style. The strings of `base`, which trigger the webhook, stay."""

    def __init__(self, style: Style, bases: list[Json]) -> None:
        self._style = style
        self._fixed = {text for base in bases for _, text in _strings(base)}
        self._numbers: dict[_Slot, int] = {}
        self._refusals: Counter[_Slot] = Counter()

    def apply(self, pod: Json) -> Json:
        restyled: Json = _rewritten(pod, self._form)
        return restyled

    def soften(self, pod: Json, refusal: str) -> bool:
        """Takes a milder form for each string that the refusal of `apply(pod)` is about. False if there is none."""
        forms = {(path, text): form for path, text in _strings(pod) if (form := self._form(path, text)) != text}
        without_indexes = re.sub(r"\[\d+\]", "", refusal)
        blamed = [place for place, form in forms.items() if f'"{form}"' in refusal]
        # "Too long" gives the field, and does not quote the value.
        blamed = blamed or [(path, text) for path, text in forms if f"{'.'.join(path)}: " in without_indexes]
        self._refusals.update({_slot(path, text) for path, text in blamed})
        return bool(blamed)

    def _form(self, path: FieldPath, text: str) -> str:
        # An image has a grammar that the API server does not check.
        if text in self._fixed or path[-1] in ("image", "reference") or not _FREE.search(text):
            return text
        slot = _slot(path, text)
        forms = self._style(path, self._numbers.setdefault(slot, len(self._numbers)))[self._refusals[slot] :]
        return _FREE.sub(lambda _: forms[0], text, count=1) if forms else text


def _slot(path: FieldPath, text: str) -> _Slot:
    return (() if path[-2:] in _SHARED_NAMES else path), text


def _is_text(path: FieldPath) -> bool:
    return path[-1] in ("annotations", "args", "command") or path[-2:] == ("env", "value")


def _strings(pod: Json) -> list[tuple[FieldPath, str]]:
    found = []

    def note(path: FieldPath, text: str) -> str:
        found.append((path, text))
        return text

    _rewritten(pod, note)
    return found


def _rewritten(value: Any, form: Callable[[FieldPath, str], str], field: Field = POD, path: FieldPath = ()) -> Any:
    if isinstance(value, list):
        return [_rewritten(item, form, field.item, path) for item in value]
    if not isinstance(value, dict):
        return form(path, value) if isinstance(value, str) else value
    if field.shape == "map":
        return {form((*path, _KEY), key): _rewritten(item, form, field.item, path) for key, item in value.items()}
    child = builtin_schema().child
    return {key: _rewritten(item, form, child(field, key), (*path, key)) for key, item in value.items()}
