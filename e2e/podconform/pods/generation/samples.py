"""One sample for each value worth sending, with the least that a valid pod needs beside it."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from podconform.pods.generation import hints
from podconform.pods.schema import POD, Field, FieldPath, PodSchema

INVENTED_FIELD = "podconformFutureField"
_INVENTED_VALUE = {"text": "sample", "off": False, "zero": 0, "empty": {}, "items": [{"name": "b"}, {"name": "a"}]}
# A last step with `#` is no field, but samples that disagree on it cannot share a pod either.
_CHOICE = "#choice"
_PRESENT = "#present"
_COMPANY = ("#company",)

Settings = dict[FieldPath, Any]


@dataclass(frozen=True, eq=False)
class Sample:
    path: FieldPath
    settings: Settings  # its own value and what must go with it; None keeps a field out
    creatable: bool  # False when no API server would store it in a new pod

    @property
    def is_invented(self) -> bool:
        return self.path[-1] == INVENTED_FIELD

    def sets(self, path: FieldPath) -> bool:
        """Whether a pod with this sample has that field."""
        return any(own[: len(path)] == path and value is not None for own, value in self.settings.items())

    def __str__(self) -> str:
        return ".".join(self.path)


def field_samples(schema: PodSchema) -> list[Sample]:
    """Samples that reach every path of the schema, with false and 0 too where the API tells them from absent."""
    fields = _Fields(schema)
    return [fields.sample(path, value) for path, field in schema.walk() for value in fields.values(path, field)]


def invented_samples(schema: PodSchema) -> list[Sample]:
    """A field that does not exist yet, in every object of the schema."""
    fields = _Fields(schema)
    objects = [(), *(path for path, field in schema.walk() if field.type in schema.types)]
    return [fields.sample((*path, INVENTED_FIELD), _INVENTED_VALUE) for path in objects]


def without_invented(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_invented(child) for key, child in value.items() if key != INVENTED_FIELD}
    return [without_invented(child) for child in value] if isinstance(value, list) else value


def hinted(table: Container[str], path: FieldPath) -> str | None:
    """The longest key of a table of hints that the path ends with."""
    return next((end for end in _ends(path) if end in table), None)


@cache
def _ends(path: FieldPath) -> list[str]:
    return ["^" + ".".join(path), *(".".join(path[start:]) for start in range(len(path)))]


def _prefixes(path: FieldPath) -> list[FieldPath]:
    return [path[:length] for length in range(1, len(path) + 1)]


class _Fields:
    def __init__(self, schema: PodSchema) -> None:
        self._types = schema.types
        self._fields: dict[FieldPath, Field] = {(): POD, **dict(schema.walk())}
        self._needs = cache(self._find_needs)
        self._members = cache(self._find_members)

    def values(self, path: FieldPath, field: Field) -> Iterator[Any]:
        is_object = field.type in self._types
        usual = self._usual(path)
        if not is_object or not any((*path, name) in self._fields for name in self._types[field.type]):
            yield usual
        if field.shape != "one" or not field.pointer:
            return
        if field.type in ("boolean", "integer") and usual and not hinted(hints.NO_ZERO, path):
            yield type(usual)()
        elif key := hinted(hints.EMPTY, path):
            yield hints.EMPTY[key]

    def sample(self, path: FieldPath, value: Any) -> Sample:
        settings: Settings = {}
        seen: set[FieldPath] = set()
        self._set(path, value, settings, seen)
        if value == {}:  # it is empty only while no other sample fills it
            settings |= {at: None for at in self._fields if at[: len(path)] == path != at}
        while union := min((at for at in seen if self._members(at) and (*at, _CHOICE) not in settings), default=None):
            settings[*union, _CHOICE] = self._members(union)[0]
            self._set((*union, settings[*union, _CHOICE]), hints.USUAL, settings, seen)

        invented = path[-1] == INVENTED_FIELD
        creatable = not invented and not any(hinted(hints.NOT_CREATABLE, prefix) for prefix in _prefixes(path))
        settings[_COMPANY] = "invented" if invented else (creatable, bool(hinted(hints.APART, path)))
        return Sample(path, settings, creatable)

    def _set(self, path: FieldPath, value: Any, settings: Settings, seen: set[FieldPath]) -> None:
        if value is not hints.USUAL:
            settings.setdefault(path, value)
        elif self._fields[path].type not in self._types:
            settings.setdefault(path, self._usual(path))
        else:
            settings[*path, _PRESENT] = True
        if value is hints.ABSENT:
            return
        for prefix in _prefixes(path):
            if prefix in seen or prefix not in self._fields:
                continue
            seen.add(prefix)
            if prefix[-1] in self._members(prefix[:-1]):
                settings[*prefix[:-1], _CHOICE] = prefix[-1]
            # What a hint asks for comes before the usual value of a required field.
            for needed, needed_value in self._needs(prefix).items():
                if needed_value is not hints.USUAL and needed != path:
                    settings[needed] = needed_value
                self._set(needed, needed_value, settings, seen)

    def _find_needs(self, path: FieldPath) -> Settings:
        children = self._types.get(self._fields[path].type, {})
        needs = {(*path, name): hints.USUAL for name, child in children.items() if child.required}
        for dotted, value in hints.NEEDS.get(hinted(hints.NEEDS, path) or "", {}).items():
            needs[(*(() if dotted[0] == "^" else path[:-1]), *dotted.lstrip("^").split("."))] = value
        return {needed: value for needed, value in needs.items() if needed in self._fields}

    def _find_members(self, path: FieldPath) -> list[str]:
        owner = self._fields[path].type
        if owner not in hints.UNIONS:
            return []
        children: Mapping[str, Field] = self._types[owner]
        named = hints.UNIONS[owner]
        others = [name for name, child in children.items() if "*" in named and child.type in self._types]
        return [name for name in (*named, *others) if name in children]

    def _usual(self, path: FieldPath) -> Any:
        field = self._fields[path]
        if field.type in self._types:
            return {}
        key = hinted(hints.VALUES, path)
        if key and _fits(hints.VALUES[key], field):
            value = hints.VALUES[key]
        else:
            value = field.choices[0] if field.choices else hints.BY_TYPE.get(field.type, f"sample-{path[-1].lower()}")
            value = {"example.com/sample": value} if field.shape == "map" else value
        return [value] if field.shape == "list" else value


def _fits(value: Any, field: Field) -> bool:
    """A new field may share its name with a hinted one, and not its type."""
    if field.shape == "map":
        return isinstance(value, dict)
    return field.type == "int-or-string" or type(value) is type(hints.BY_TYPE.get(field.type, ""))
