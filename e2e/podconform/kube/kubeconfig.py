"""One context of a kubeconfig, read as kubectl reads it."""

import copy
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from podconform.common.documents import dump_yaml, read_documents
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig
from podconform.common.redaction import register_values
from podconform.common.text import abridged

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Kubeconfig:
    """Every path in `cluster` and `user` is absolute."""

    path: Path
    cluster: Json
    user: Json = field(repr=False)
    namespace: str

    def document(self) -> Json:
        context = {"cluster": "only", "user": "only", "namespace": self.namespace}
        parts = {"context": context, "cluster": self.cluster, "user": self.user}
        lists = {f"{kind}s": [{"name": "only", kind: part}] for kind, part in parts.items()}
        return {"apiVersion": "v1", "kind": "Config", "current-context": "only", **lists}

    def write(self, folder: Path) -> Path:
        """A private copy for helm and kubectl, which could not read a pipe again."""
        path = folder / "kubeconfig"
        path.touch(mode=0o600)
        path.write_text(dump_yaml(self.document()))
        return path


def read_kubeconfig(path: Path, context: str | None = None) -> Kubeconfig:
    try:
        is_file = path.is_file() and not path.is_relative_to("/dev/fd") and path != Path("/dev/stdin")
        config = _read(path) if is_file else copy.deepcopy(_read_once(path))
        if not (name := context or dig(config, "current-context")):
            raise CannotTell("it has no current-context; name one with --context")
        chosen = _entry(config, "context", name)
        cluster = _entry(config, "cluster", chosen.get("cluster", ""))
        user = _entry(config, "user", chosen["user"]) if "user" in chosen else {}
        if not isinstance(cluster.get("server"), str):
            raise CannotTell(f"the cluster of the context {name!r} has no server")
    except (CannotTell, OSError) as error:
        raise unusable(path, error) from None

    folder = path.absolute().parent if is_file else Path.cwd()
    for part in (cluster, user):
        part.update({key: str(folder / str(part[key])) for key in _PATHS if key in part})
    if "/" in (command := str(dig(user, "exec", "command"))):  # a bare name is looked up in PATH
        user["exec"]["command"] = str(folder / command)
    if "://" not in cluster["server"]:
        has_tls = any(key.startswith(("certificate-authority", "client-cert", "insecure-")) for key in cluster | user)
        cluster["server"] = f"{'https' if has_tls else 'http'}://{cluster['server']}"
    register_values([user.get(key) for key in ("token", "password", "client-key-data")], secret=True)
    register_values(user.get("auth-provider"))
    register_values(user.get("exec"))
    return Kubeconfig(path, cluster, user, str(chosen.get("namespace", "default")))


def unusable(path: Path, cause: object) -> CannotTell:
    return CannotTell(f"cannot use the kubeconfig {path}: {' '.join(str(cause).split())}")


def _read(path: Path) -> Any:
    documents = read_documents(path, repeated_keys=True)
    if not documents:
        raise CannotTell("it is empty")
    return documents[0].value  # kubectl ignores the others


_read_once = cache(_read)


def _entry(config: Any, kind: str, name: object) -> Json:
    """The settings of one context, cluster or user. An empty setting counts as absent."""
    listed = dig(config, f"{kind}s")
    entries = {str(dig(entry, "name")): dig(entry, kind) for entry in (listed if isinstance(listed, list) else [])}
    if str(name) not in entries and kind != "user":  # kubectl goes on with no credentials
        raise CannotTell(f"it has no {kind} {name!r}; it has {abridged(list(entries), 10) or 'none'}")
    if not isinstance(settings := entries.get(str(name)) or {}, dict):
        raise CannotTell(f"the {kind} {name!r} is not a map of settings")
    return {key: value for key, value in settings.items() if value}
