"""Reading raw JSON, where a field that is absent, null or of the wrong type counts as empty."""

from typing import Any

Json = dict[str, Any]


def field(value: object, *path: str) -> Any:
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def text(value: object, *path: str) -> str:
    found = field(value, *path)
    return found if isinstance(found, str) else ""


def items(value: object, *path: str) -> list[Any]:
    found = field(value, *path)
    return found if isinstance(found, list) else []
