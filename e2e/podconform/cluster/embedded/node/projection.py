"""What the kubelet would put in a container's environment and volumes."""

import base64
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import psutil

from podconform.cluster.embedded.layout import LOOPBACK, NODE_ADDRESS
from podconform.cluster.embedded.programs import NotRunnable
from podconform.common.objects import Json, dig
from podconform.pods.decoding import amount_of
from podconform.pods.workloads import containers_of

_DATA = "..data"

_PROJECTABLE = {"configMap", "downwardAPI", "emptyDir", "secret", "serviceAccountToken"}


def write_atomically(folder: Path, files: Mapping[str, bytes]) -> None:
    """Each name is a link through `..data`, so one rename replaces every file at once."""
    folder.mkdir(parents=True, exist_ok=True)
    fresh = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for path, content in files.items():
        (fresh / path).parent.mkdir(parents=True, exist_ok=True)
        (fresh / path).write_bytes(content)
    (folder / "..data_tmp").symlink_to(fresh.name)
    (folder / "..data_tmp").replace(folder / _DATA)

    names = {Path(path).parts[0] for path in files}
    for name in names:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(Path(_DATA, name))
    for entry in folder.iterdir():
        if entry.is_symlink() and entry.name not in {_DATA, *names}:
            entry.unlink()
        elif entry.name.startswith("..") and entry.name not in (_DATA, fresh.name):
            shutil.rmtree(entry)


class Missing(Exception):
    """A Secret, ConfigMap or key that the pod waits for."""


def require_no_kubelet(pod: Json, container: Json) -> None:
    """Raises NotRunnable for a mount that cannot be made of local files."""
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
    for mount in container.get("volumeMounts", []):
        if "subPathExpr" in mount or not all(_PROJECTABLE & set(source) for source in _sources(volumes[mount["name"]])):
            raise NotRunnable(f"the mount of the volume {mount['name']} needs a kubelet")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """`$(NAME)` is replaced where it is defined, and `$$` is one `$`."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda match: "$" if match[0] == "$$" else variables.get(match[1], match[0]), text
    )


@dataclass(frozen=True)
class Projection:
    pod: Json
    find: Callable[[str, str], Json | None]  # by kind and name, in the pod's namespace
    token: Callable[[Json], str]  # for a `serviceAccountToken` source
    address: str = LOOPBACK  # the pod's own, for it to bind or dial

    def environment(self, container: Json) -> dict[str, str]:
        variables: dict[str, str] = {}
        for source in container.get("envFrom", []):
            kind, reference = (
                ("Secret", source["secretRef"]) if "secretRef" in source else ("ConfigMap", source["configMapRef"])
            )
            for key, value in self._data(kind, reference).items():
                variables[source.get("prefix", "") + key] = _text(value)
        for entry in container.get("env", []):
            source = entry.get("valueFrom")
            text = (
                self._value(source, container.get("name", "")) if source else expand(entry.get("value", ""), variables)
            )
            if text is not None:
                variables[entry["name"]] = text
        return variables

    def files(self, volume: Json, rewrite: Callable[[str], str]) -> dict[str, bytes]:
        """By relative path. `rewrite` is applied to the text of ConfigMaps."""
        files: dict[str, bytes] = {}
        for source in _sources(volume):
            if "secret" in source:
                name = source["secret"].get("secretName") or source["secret"]["name"]
                files |= self._items("Secret", source["secret"] | {"name": name})
            elif "configMap" in source:
                files |= self._items("ConfigMap", source["configMap"], rewrite)
            elif "downwardAPI" in source:
                files |= {i["path"]: (self._value(i) or "").encode() for i in source["downwardAPI"].get("items", [])}
            else:
                files[source["serviceAccountToken"]["path"]] = self.token(source["serviceAccountToken"]).encode()
        return files

    def _items(self, kind: str, source: Json, rewrite: Callable[[str], str] = str) -> dict[str, bytes]:
        data = self._data(kind, source, rewrite)
        items = source.get("items") or [{"key": key, "path": key} for key in data]
        for item in items:
            if item["key"] not in data and not source.get("optional"):
                raise Missing(f"the {kind} {source['name']} has no key {item['key']}")
        return {item["path"]: data[item["key"]] for item in items if item["key"] in data}

    def _data(self, kind: str, reference: Json, rewrite: Callable[[str], str] = str) -> dict[str, bytes]:
        obj = self.find(kind, reference["name"])
        if obj is None and not reference.get("optional"):
            raise Missing(f"the {kind} {reference['name']} does not exist")
        encoded = dig(obj, "data" if kind == "Secret" else "binaryData", default={})
        plain = {} if kind == "Secret" else dig(obj, "data", default={})
        decoded = {key: base64.b64decode(value or "") for key, value in encoded.items()}
        return decoded | {key: rewrite(value).encode() for key, value in plain.items()}

    def _value(self, source: Json, container: str = "") -> str | None:
        """None leaves a variable unset."""
        if reference := source.get("resourceFieldRef"):
            return self._resource(reference, reference.get("containerName") or container)
        for kind, key in ("Secret", "secretKeyRef"), ("ConfigMap", "configMapKeyRef"):
            if key in source:
                found = self._items(kind, source[key] | {"items": [{"key": source[key]["key"], "path": "value"}]})
                return _text(found["value"]) if found else None
        return self._field(source["fieldRef"]["fieldPath"]) if "fieldRef" in source else None

    def _resource(self, reference: Json, name: str) -> str:
        """With no limit, it is all that this machine has."""
        bound, _, resource = reference["resource"].partition(".")
        container = next((each for each in containers_of(self.pod) if each["name"] == name), {})
        room = {"cpu": os.cpu_count(), "memory": psutil.virtual_memory().total} if bound == "limits" else {}
        amount = amount_of(dig(container, "resources", bound, resource)) or Decimal(room.get(resource) or 0)
        return str(math.ceil(amount / (amount_of(reference.get("divisor")) or 1)))

    def _field(self, path: str) -> str:
        if path in ("status.podIP", "status.podIPs"):
            return self.address
        if path == "status.hostIP":
            return NODE_ADDRESS
        field, _, key = path.removesuffix("']").partition("['")
        value = dig(self.pod, *field.split("."), *filter(None, [key]), default="")
        if isinstance(value, dict):
            return "\n".join(f"{name}={json.dumps(value[name])}" for name in sorted(value))
        return str(value)


def _sources(volume: Json) -> list[Json]:
    return list(dig(volume, "projected", "sources", default=[])) if "projected" in volume else [volume]


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")
