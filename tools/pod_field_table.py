"""Rewrites the tables of Pod fields from a clone of the kubernetes/api repository, which it only reads.

    python tools/pod_field_table.py CLONE [NEXT]

It reads every tag `v0.N.0`. NEXT names a branch to read as the following minor. The Go types are the source because
OpenAPI does not say which fields are pointers, that is, where the API tells `false` from absent.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
SUITE_TABLE = ROOT / "e2e/podconform/pods/pod_fields.tsv"
FIXTURE_TABLE = ROOT / "fixtures/podconform_fixtures/webhooks/pod_types.json"
SCALARS = {"string": "string", "bool": "boolean", "UID": "string"}
SCALARS |= {"Quantity": "quantity", "IntOrString": "int-or-string", "Time": "time"}
INTEGERS = {"int32": ("integer", "32"), "int64": ("integer", "64"), "int-or-string": ("int-or-string", "32")}


class Row(NamedTuple):
    go_type: str
    required: bool = False
    merge_key: str = ""
    server: bool = False  # whether only the server sets it


# The types that live in apimachinery.
SHARED = {
    "Pod": {
        **dict.fromkeys(["apiVersion", "kind"], Row("string")),
        "metadata": Row("ObjectMeta"),
        "spec": Row("PodSpec"),
        "status": Row("PodStatus", server=True),
    },
    "ObjectMeta": {
        **dict.fromkeys(["name", "generateName", "namespace"], Row("string")),
        **dict.fromkeys(["labels", "annotations"], Row("map[string]string")),
        "ownerReferences": Row("[]OwnerReference", merge_key="uid"),
        "finalizers": Row("[]string"),
        **dict.fromkeys(["uid", "resourceVersion", "selfLink"], Row("string", server=True)),
        **dict.fromkeys(["generation", "deletionGracePeriodSeconds"], Row("int64", server=True)),
        **dict.fromkeys(["creationTimestamp", "deletionTimestamp"], Row("Time", server=True)),
        "managedFields": Row("[]ManagedFieldsEntry", server=True),
    },
    "ManagedFieldsEntry": {
        **dict.fromkeys(["manager", "operation", "apiVersion", "fieldsType", "subresource"], Row("string")),
        "time": Row("*Time"),
    },
    "OwnerReference": {
        **dict.fromkeys(["apiVersion", "kind", "name", "uid"], Row("string", required=True)),
        **dict.fromkeys(["controller", "blockOwnerDeletion"], Row("*bool")),
    },
    "LabelSelector": {"matchLabels": Row("map[string]string"), "matchExpressions": Row("[]LabelSelectorRequirement")},
    "LabelSelectorRequirement": {
        **dict.fromkeys(["key", "operator"], Row("string", required=True)),
        "values": Row("[]string"),
    },
}


class Release:
    def __init__(self, source: str) -> None:
        self._bodies = dict(re.findall(r"^type (\w+) struct \{\n(.*?)^\}", source, re.M | re.S))
        self._aliases = dict(re.findall(r"^type (\w+) (?!struct)(\S+)$", source, re.M))
        self._constants = re.findall(r'^\t\w+ +(\w+) += "([^"]+)"', source, re.M)

    def fields(self, owner: str) -> dict[str, Row]:
        if owner in SHARED:
            return SHARED[owner]
        fields: dict[str, Row] = {}
        for comment, go_type, tags in re.findall(
            r"((?:^\t//.*\n)*)^\t(?:\w+ +)?([^/\s]\S*) +`(.*)`", self._bodies.get(owner, ""), re.M
        ):
            tag = dict(re.findall(r'(\w+):"([^"]*)"', tags))
            name = tag["json"].split(",")[0]
            go_type = re.sub(r"\w+\.", "", go_type)
            if not name:
                fields |= self.fields(go_type)
                continue
            required = "+required" in comment or ("omitempty" not in tag["json"] and "+optional" not in comment)
            fields[name] = Row(go_type, required, tag.get("patchMergeKey", ""))
        return fields

    def resolve(self, go_type: str) -> tuple[str, str, list[str]]:
        """The shape, the type of one value, and the values that are named for it."""
        name = go_type.lstrip("*")
        if match := re.fullmatch(r"(\[\]|map\[\w+\])(.+)", name):
            return "list" if match[1] == "[]" else "map", *self.resolve(match[2])[1:]
        if name in self._aliases:
            choices = [value for owner, value in self._constants if owner == name]
            return *self.resolve(re.sub(r"\w+\.", "", self._aliases[name]))[:2], choices[:3]
        return "one", SCALARS.get(name, name), []

    def walk(self, owner: str = "Pod", at: str = "", server: bool = False) -> Iterator[tuple[str, str, str, Row]]:
        for name, row in self.fields(owner).items():
            yield f"{at}.{name}", owner, name, row._replace(server=server or row.server)
            yield from self.walk(self.resolve(row.go_type)[1], f"{at}.{name}", server or row.server)


def read_releases(clone: str, following: list[str]) -> dict[int, Release]:
    def git(*arguments: str) -> str:
        return subprocess.run(["git", "-C", clone, *arguments], check=True, capture_output=True, text=True).stdout

    revisions = {int(minor): f"v0.{minor}.0" for minor in re.findall(r"^v0\.(\d+)\.0$", git("tag"), re.M)}
    revisions |= dict(enumerate(following, max(revisions) + 1))
    return {minor: Release(git("show", f"{revisions[minor]}:core/v1/types.go")) for minor in sorted(revisions)}


def main(clone: str, *following: str) -> None:
    releases = read_releases(clone, list(following))
    newest = releases[max(releases)]
    # Dated by path, because types get renamed and split while their fields stay.
    first_seen = {path: minor for minor in reversed(releases) for path, *_ in releases[minor].walk()}
    rows: dict[tuple[str, str], tuple[int, Row]] = {}
    for path, owner, name, row in newest.walk():
        # Of a type that both spec and status use, the spec's row counts.
        found = first_seen[path], row
        rows[owner, name] = min(rows.get((owner, name), found), found, key=lambda item: (item[1].server, item[0]))

    lines = ["owner\tfield\tshape\ttype\tpointer\trequired\tmerge_key\tchoices\tsince\tbits\tset_by"]
    types: dict[str, dict[str, str]] = {}
    for (owner, name), (since, row) in sorted(rows.items(), key=lambda item: item[0][0]):
        shape, kind, choices = newest.resolve(row.go_type)
        kind, bits = INTEGERS.get(kind, (kind, ""))
        pointer = "*" if row.go_type.startswith("*") else ""
        flags = ["pointer" if pointer else "", "required" if row.required else "", row.merge_key, ",".join(choices)]
        set_by = "server" if row.server else "client"
        lines.append("\t".join([owner, name, shape, kind, *flags, str(since), bits, set_by]))
        if not row.server:
            types.setdefault(owner, {})[name] = f"{since} {pointer}{'map' if shape == 'map' else kind}"
    SUITE_TABLE.write_text("\n".join(lines) + "\n")
    FIXTURE_TABLE.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(types[name])}' for name in types) + "\n}\n")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
