"""kube-scheduler ignores KUBECONFIG and serves on every interface, so its arguments need more than the text map."""

import json
from pathlib import Path

import yaml

from podconform.cluster.embedded.ports import LOOPBACK

_DEFAULT_PORT = 10259


def adapt(arguments: list[str], kubeconfig: Path, ports: dict[int, int], folder: Path) -> list[str]:
    """The last of a repeated flag counts, so defaults go first and overrides last."""
    adapted = [f"--secure-port={ports.get(_DEFAULT_PORT, 0)}", *arguments, f"--bind-address={LOOPBACK}"]
    adapted += [f"--{flag}={kubeconfig}" for flag in ("authentication-kubeconfig", "authorization-kubeconfig")]
    given = _flag_value(arguments, "--config")
    if given is None:
        return [*adapted, f"--kubeconfig={kubeconfig}"]
    try:
        config = yaml.safe_load(Path(given).read_bytes())
        config["clientConnection"] = (config.get("clientConnection") or {}) | {"kubeconfig": str(kubeconfig)}
    except (OSError, yaml.YAMLError, AttributeError, TypeError):
        return adapted  # kube-scheduler says in its own words what is wrong with the file
    (folder / "scheduler.json").write_text(json.dumps(config))
    return [*adapted, f"--config={folder / 'scheduler.json'}"]


def _flag_value(arguments: list[str], flag: str) -> str | None:
    words = [word for argument in arguments for word in argument.split("=", 1)]
    return words[words.index(flag) + 1] if flag in words[:-1] else None
