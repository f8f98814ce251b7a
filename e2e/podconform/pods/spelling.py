"""Fields of a user's pod that the schema lacks: typos, or those of a newer Kubernetes."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from podconform.common.documents import Location
from podconform.pods.schema import POD, Field, stored_schema


@dataclass(frozen=True)
class UnknownField:
    at: Location
    meant: str  # the closest known field, if any is close
    is_slip: bool  # too close to be a newer field

    def __str__(self) -> str:
        """To follow the field's name."""
        if self.is_slip:
            return f"is not a field of a pod; did you mean {self.meant}?"
        guess = f"; did you mean {self.meant}?" if self.meant else "."
        return f"is no field of a pod that we know{guess} It is sent as it is, in case it is of a newer Kubernetes."


def unknown_fields(value: Any, field: Field = POD, at: Location = ()) -> Iterator[UnknownField]:
    if field.type not in stored_schema().types or field.type == "FieldsV1" or not isinstance(value, dict | list):
        return
    for step, child in value.items() if isinstance(value, dict) else enumerate(value):
        if field.shape != "one" or step in stored_schema().types[field.type]:
            yield from unknown_fields(child, stored_schema().child(field, step), (*at, step))
        elif meant := slip_for(field, step):
            # Kubernetes adds plurals beside a field, as with `podIP` and `podIPs`.
            yield UnknownField((*at, step), meant, is_slip=not (meant in value and step == f"{meant}s"))
        else:
            yield UnknownField((*at, step), _closest(field.type, str(step)), is_slip=False)


def slip_for(parent: Field, step: str | int) -> str | None:
    """Only case, swapped letters and a plural count as slips: any other unknown field may be a later version's."""

    def letters(name: str) -> list[str]:
        return sorted(name.lower().removesuffix("s"))

    known = stored_schema().types.get(parent.type, {}) if parent.shape == "one" else {}
    return None if step in known else next((name for name in known if letters(name) == letters(str(step))), None)


@lru_cache
def _closest(owner: str, name: str) -> str:
    return "".join(difflib.get_close_matches(name, list(stored_schema().types[owner]), n=1, cutoff=0.75))
