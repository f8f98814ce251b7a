"""Holds a target file against its JSON Schema, and says what is wrong in plain words."""

import difflib
import json
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from podconform.core.documents import Location

_TYPE_NAMES = {"object": "a map", "array": "a list", "string": "text"}


def schema_text() -> str:
    return files(__package__).joinpath("target.schema.json").read_text()


def problems(target: Any) -> Iterator[tuple[Location, str]]:
    """Where each problem is, and a phrase that follows the key's name. A misspelt key comes before a missing one."""
    errors = Draft202012Validator(json.loads(schema_text())).iter_errors(target)
    return map(_explain, sorted(errors, key=lambda error: error.validator == "required"))


def suggestion(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def _explain(error: ValidationError) -> tuple[Location, str]:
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
        case "type":
            wanted = " or ".join(_TYPE_NAMES[name] for name in ([rule] if isinstance(rule, str) else rule))
            hint = "; put it in quotes" if rule == "string" and isinstance(found, int | float) else ""
            return at, f"must be {wanted}, not {_brief(found)}{hint}"
        case "enum":
            return at, f"cannot be {_brief(found)}; {suggestion(str(found), rule)}"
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
