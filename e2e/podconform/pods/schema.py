"""What a Pod can hold: from the built-in table, or from a cluster's OpenAPI document.

Only `stored_schema` has `status` and the metadata that the server writes. The others have what a client can set.
"""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from podconform.common.documents import Location
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig
from podconform.pods.decoding import scalar_problem

FieldPath = tuple[str, ...]  # field names from the Pod down, with no list indexes

SERVER_METADATA = (
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
_SPECIAL_TYPES = {"Quantity": "quantity", "IntOrString": "int-or-string", "Time": "time", "MicroTime": "time"}


@dataclass(frozen=True)
class Field:
    type: str  # a scalar such as `string` or `quantity`, or the name of a type in the schema
    shape: str = "one"  # or `list`, or `map`
    pointer: bool = True  # whether the API tells false, 0, "" and {} from absent
    required: bool = False
    merge_key: str = ""
    choices: tuple[str, ...] = ()
    since: int | None = None  # the first minor with this field; None when it is newer than the table
    bits: int = 64  # of an integer

    @cached_property
    def item(self) -> "Field":
        """One item of this list, or one value of this map."""
        return Field(self.type, choices=self.choices, since=self.since, bits=self.bits)


POD = Field("Pod")
UNKNOWN = Field("unknown")


@dataclass(frozen=True)
class PodSchema:
    types: Mapping[str, Mapping[str, Field]]

    def child(self, parent: Field, step: str | int) -> Field:
        return parent.item if parent.shape != "one" else self.types.get(parent.type, {}).get(str(step), UNKNOWN)

    def along(self, location: Sequence[str | int]) -> list[Field]:
        """The field at each step of a location."""
        fields = [POD]
        for step in location:
            fields.append(self.child(fields[-1], step))
        return fields[1:]

    def field_path(self, location: Sequence[str | int]) -> FieldPath:
        """Without list indexes and map keys."""
        parents = [POD, *self.along(location)]
        return tuple(str(step) for step, parent in zip(location, parents, strict=False) if parent.shape == "one")

    def walk(self, owners: tuple[str, ...] = ("Pod",), at: FieldPath = ()) -> Iterator[tuple[FieldPath, Field]]:
        """Every field path, parents first."""
        for name, field in self.types.get(owners[-1], {}).items():
            yield (*at, name), field
            if field.type not in owners:
                yield from self.walk((*owners, field.type), (*at, name))

    def paths_in(self, value: Any, field: Field = POD, at: FieldPath = ()) -> set[FieldPath]:
        """The schema's paths that a pod holds."""
        paths: set[FieldPath] = set()
        left = [(value, field, at)]
        while left:
            value, field, at = left.pop()
            if field.shape != "one":
                items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
                left += [(item, field.item, at) for item in items]
            elif isinstance(value, dict) and (known := self.types.get(field.type)):
                for name, item in value.items():
                    if item is not None and name in known:
                        paths.add(path := (*at, name))
                        if isinstance(item, dict | list):
                            left.append((item, known[name], path))
        return paths

    def mismatches(self, value: Any, field: Field = POD, at: Location = ()) -> Iterator[tuple[Location, str]]:
        """Where a pod has a value of the wrong type. Unknown fields may hold anything."""
        if field.shape == "one" and field.type not in self.types:
            if problem := scalar_problem(value, field.type, field.bits):
                yield at, problem
        elif not isinstance(value, list if field.shape == "list" else dict):
            yield at, "must be a list" if field.shape == "list" else "must be a map"
        else:
            for step, child in value.items() if isinstance(value, dict) else enumerate(value):
                if child is not None or isinstance(value, list) or field.type == "quantity":
                    yield from self.mismatches(child, self.child(field, step), (*at, step))


@cache
def builtin_schema() -> PodSchema:
    """The newest Pod that this release knows. `tools/pod_field_table.py` writes its table."""
    return _read_table(server_fields=False)


@cache
def stored_schema() -> PodSchema:
    """With the fields that the server writes, which a patch can reach too."""
    return _read_table(server_fields=True)


def _read_table(*, server_fields: bool) -> PodSchema:
    types: dict[str, dict[str, Field]] = {}
    with Path(__file__).with_name("pod_fields.tsv").open(encoding="utf-8", newline="") as table:
        for row in csv.DictReader(table, delimiter="\t"):
            if row["set_by"] == "server" and not server_fields:
                continue
            types.setdefault(row["owner"], {})[row["field"]] = Field(
                type=row["type"],
                shape=row["shape"],
                pointer=bool(row["pointer"]),
                required=bool(row["required"]),
                merge_key=row["merge_key"],
                choices=tuple(filter(None, row["choices"].split(","))),
                since=int(row["since"]),
                bits=int(row["bits"] or 64),
            )
    return PodSchema(types)


def schema_from_openapi(document: Json) -> PodSchema:
    """The Pod of a cluster, from its `/openapi/v3/api/v1`."""
    definitions = dig(document, "components", "schemas", default={})
    if "io.k8s.api.core.v1.Pod" not in definitions:
        raise CannotTell("the cluster's OpenAPI document does not describe a Pod")
    left_out = {"Pod": ("status",), "ObjectMeta": SERVER_METADATA}
    types: dict[str, dict[str, Field]] = {}

    def define(owner: str, definition: Json) -> None:
        types[owner] = {}
        for name, spec in definition.get("properties", {}).items():
            if name not in left_out.get(owner, ()):
                known = builtin_schema().types.get(owner, {}).get(name, UNKNOWN)
                field = read(spec, f"{owner}.{name}")
                types[owner][name] = replace(
                    field,
                    choices=field.choices or known.choices,  # OpenAPI leaves some enumerations out
                    pointer=known.pointer,
                    since=known.since,
                    required=name in definition.get("required", []),
                    merge_key=spec.get("x-kubernetes-patch-merge-key", ""),
                )

    def read(spec: Json, name: str) -> Field:
        if reference := spec.get("allOf", [spec])[0].get("$ref"):
            full_name = reference.rpartition("/")[2]
            name = full_name.rpartition(".")[2]
            if name in _SPECIAL_TYPES:
                return Field(_SPECIAL_TYPES[name], bits=32 if name == "IntOrString" else 64)
            return read(definitions[full_name], name)
        if spec.get("type") == "array":
            return replace(read(spec["items"], name), shape="list")
        if isinstance(spec.get("additionalProperties"), dict):
            return replace(read(spec["additionalProperties"], name), shape="map")
        if spec.get("type") == "object":
            if name not in types:
                define(name, spec)
            return Field(name)
        choices = tuple(filter(None, spec.get("enum", [])))
        return Field(spec.get("type", "string"), choices=choices, bits=32 if spec.get("format") == "int32" else 64)

    define("Pod", definitions["io.k8s.api.core.v1.Pod"])
    return PodSchema(types)
