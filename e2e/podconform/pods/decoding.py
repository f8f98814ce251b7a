"""A webhook's JSON, read as Go reads it into the API server's types, and measured before anything is built."""

import base64
import json
import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any, NoReturn

from podconform.common.documents import MAX_VALUES

# The library also takes `NaN`, `1_000`, `1K` and `1e3Mi`, which the API server refuses.
_FORM = re.compile(r"[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2}|[KMGTPE]i|[numkMGTPE])?")

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]|[^\s,:"\[\]{}]+')
_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d?:\d\d:\d\d)([.,]\d+)?(Z|[+-]([01]\d|2[0-4]):([0-5]\d|60))", re.ASCII)
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "time": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "int-or-string": (int, str),
    "quantity": (int, float, str),
}


def is_quantity(value: Any) -> bool:
    return bool(_FORM.fullmatch(str(value)))


def is_zero(quantity: Any) -> bool:
    form = _FORM.fullmatch(str(quantity))
    return form is not None and Decimal(form[1]) == 0


def amount_of(quantity: Any) -> Decimal | None:
    """The same number for `1Gi` and `1024Mi`. None for what is not a quantity."""
    if not is_quantity(quantity):
        return None
    from kubernetes.utils import parse_quantity  # slow to import, and most probes never come here

    return Decimal(parse_quantity(str(quantity)))


class Undecodable(Exception):
    """JSON that does not fit its type, or is past a limit."""


def count_values(raw: bytes) -> int:
    """The keys and values in JSON text. It stops counting just past the limit."""
    return sum(1 for _ in islice(_TOKEN.finditer(raw), MAX_VALUES + 1))


def parse(raw: bytes, name: str, objects: Callable[[list[tuple[str, Any]]], Any] | None = None) -> Any:
    """Raises ValueError for what is not JSON."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(constant)

    if len(raw) > MAX_VALUES and count_values(raw) > MAX_VALUES:
        raise Undecodable(f"{name} is past the limit of {MAX_VALUES:,} keys and values")
    try:
        return json.loads(raw.decode(errors="replace"), parse_constant=refuse, object_pairs_hook=objects)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def scalar_problem(value: Any, kind: str, bits: int = 64) -> str:
    """Why a value is not of a scalar type, or nothing. An unknown type may hold anything."""
    if kind not in _PYTHON_TYPES:
        return ""
    if type(value) not in _PYTHON_TYPES[kind]:
        return f"must be of type {kind}"
    if kind == "quantity" and not (str(value).isascii() and is_quantity(str(value).strip(" "))):
        return "must be a quantity, such as 500m or 1Gi"
    if kind in ("integer", "int-or-string") and isinstance(value, int) and value >> (bits - 1) not in (0, -1):
        return f"must fit in an int{bits}"
    if kind == "time" and not _is_time(value):
        return "must be a time, such as 2030-01-02T03:04:05Z"
    return ""


def decode(value: Any, kind: Any, at: str = "", earlier: Any = None) -> Any:
    """`value` comes from `parse` with `objects=tuple`, which keeps repeated keys.

    `kind` is a scalar's name (with `*` for a pointer), `[item]`, `{"*": value}` for a map, or a struct's fields.
    Keys are case-sensitive and unknown ones are dropped. A repeated key is decoded over its `earlier` value: objects
    merge, and null leaves a plain scalar as it was.
    """
    if value is None:
        return earlier if kind in ("string", "boolean", "int32") else None
    if isinstance(kind, dict):
        _require(isinstance(value, tuple), f"{at} must be an object")
        fields = earlier or {}
        for key, item in value:
            if child := kind.get(key, kind.get("*")):
                fields[key] = decode(item, child, f"{at}.{key[:100]}".lstrip("."), fields.get(key))
        return fields
    if isinstance(kind, list):
        _require(isinstance(value, list), f"{at} must be a list")
        return [decode(item, kind[0], f"{at}[{index}]") for index, item in enumerate(value)]
    if kind == "bytes":
        return _bytes(value, at)
    name = kind.lstrip("*")
    problem = scalar_problem(value, "integer", int(name[3:])) if name[:3] == "int" else scalar_problem(value, name)
    _require(not problem, f"{at} {problem}")
    return value


def _bytes(value: Any, at: str) -> bytes:
    """Base64, or a list of numbers, which is how Rust's serde writes bytes."""
    if isinstance(value, list) and all(type(byte) is int and 0 <= byte < 256 for byte in value):
        return bytes(value)
    text = value.replace("\n", "").replace("\r", "") if isinstance(value, str) else "?"
    _require(len(text) % 4 == 0 and re.fullmatch("[A-Za-z0-9+/]*+={0,2}", text), f"{at} must be padded standard base64")
    return base64.b64decode(text)


def _is_time(text: str) -> bool:
    match = _TIME.fullmatch(text)
    try:
        return bool(match and datetime.strptime(f"{match[1]}Z", "%Y-%m-%dT%H:%M:%S%z"))
    except ValueError:
        return False


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise Undecodable(problem)
