"""Holds a target file against its JSON Schema, and says what is wrong in plain words."""

import difflib
import json
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from podconform.common.documents import Location
from podconform.pods.schema import POD, builtin_schema
from podconform.pods.spelling import slip_for

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TYPE_NAMES = {"object": "a map", "array": "a list", "string": "text"}


def schema_text() -> str:
    return files(__package__).joinpath("target.schema.json").read_text()


def problems(target: Any) -> Iterator[tuple[Location, str]]:
    """Where each problem is, and a phrase that follows the key's name. A misspelt key comes before a missing one."""
    from jsonschema import Draft202012Validator  # slow to import, and a probe reads no target file

    if isinstance(target, dict) and "apiVersion" in target:
        yield ("apiVersion",), "belongs in a Kubernetes object or a Chart.yaml; this is not a target file"
    errors = Draft202012Validator(json.loads(schema_text())).iter_errors(target)
    yield from map(_explain, sorted(errors, key=lambda error: error.validator == "required"))


def misspelt_step(steps: Location) -> str | None:
    """The field that a pointer into a pod has a slip for."""
    return next(filter(None, map(slip_for, [POD, *builtin_schema().along(steps)], steps)), None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def _explain(error: "ValidationError") -> tuple[Location, str]:
    at: Location = tuple(error.absolute_path)
    rule: Any = error.validator_value
    schema: Any = error.schema
    found: Any = error.instance
    match error.validator:
        case "additionalProperties":
            key = next(key for key in found if key not in schema["properties"])
            return (*at, key), f"is not a known key; {suggestion(key, schema['properties'])}"
        case "required":
            return (*at, next(key for key in rule if key not in found)), "is missing"
        case "type" if found is None and at[:1] == ("waivers",) and len(at) == 2:
            return at, "needs a reason"
        case "type" if at[:1] == ("waivers",) and at[2:] == ("expires",):  # quotes would not make 20270331 one
            return at, f"must be {schema['title']}, not {_brief(found)}"
        case "type":
            wanted = " or ".join(_TYPE_NAMES[name] for name in ([rule] if isinstance(rule, str) else rule))
            hint = "; put it in quotes" if rule == "string" and isinstance(found, int | float) else ""
            return at, f"must be {wanted}, not {_brief(found)}{hint}"
        case "enum":
            return at, f"cannot be {_brief(found)}; {suggestion(str(found), rule)}"
        case "pattern" if "propertyNames" in error.schema_path:
            return (*at, found), f"is not a valid name; use {schema['title']}"
        case "pattern":
            return at, f"must be {schema['title']}, not {_brief(found)}"
        case "const":
            return at, f"must be {rule}, not {_brief(found)}"
        case "minItems" | "minProperties":
            return at, "must not be empty"
    return at, error.message


def _brief(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    return "empty" if value is None else json.dumps(value)[:80]
