"""The options of a run, the same for `podconform run` and for pytest. It imports little, so `--help` is instant."""

import argparse
import math
import os
from typing import Any

from podconform.common.versions import DEFAULT_VERSION
from podconform.reporting.stale import DEFAULT_OUT

LOCAL_TARGET = "target.yaml"
DEFAULT_TARGET = "package:podconform_fixtures/targets/linstor-scheduler.yaml"
# pytest-kind owns pytest's --kubeconfig, so under pytest the option goes by this name.
PYTEST_KUBECONFIG = "--cluster-kubeconfig"


class Once(argparse.Action):
    """For a flag with one value. argparse would silently keep the last of several."""

    def __call__(
        self, _: argparse.ArgumentParser, options: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        given = getattr(options, "given_flags", ())
        if self.dest in given and (earlier := getattr(options, self.dest)) != value:
            value = self.both(earlier, value)
        options.given_flags = (*given, self.dest)
        setattr(options, self.dest, value)

    def both(self, earlier: Any, later: Any) -> Any:
        raise argparse.ArgumentError(self, f"it takes one value, and was given {str(earlier)!r} and {str(later)!r}")


class AddUp(Once):
    """For a flag that takes a list with commas."""

    def both(self, earlier: str, later: str) -> str:
        if not (earlier.strip() and later.strip()):  # an unset shell variable, which the other must not hide
            raise argparse.ArgumentError(self, "one of its lists is empty")
        return f"{earlier},{later}"


def local_target() -> str | None:
    return LOCAL_TARGET if os.path.lexists(LOCAL_TARGET) else None


def positive_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number <= 1000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and at most 1000")
    return number


def named_path(text: str) -> str:
    """An unset shell variable would otherwise name the working folder."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return text


TIMEOUT_SCALE: dict[str, Any] = {
    "type": positive_number,
    "default": 1.0,
    "metavar": "N",
    "help": "stretch every time-out N times, for a slow machine",
}
RUN_OPTIONS: dict[str, dict[str, Any]] = {
    "--k8s": {
        "metavar": "LIST",
        "action": AddUp,
        "help": f"Kubernetes minors, as 1.33,1.34, or all (default: {DEFAULT_VERSION})",
    },
    "--provider": {
        "choices": ["auto", "kind", "embedded", "existing"],
        "default": "auto",
        "help": "auto is existing when a kubeconfig is named, kind when Docker or Podman answers, else embedded",
    },
    "--target": {
        "metavar": "FILE",
        "type": named_path,
        "help": f"the target file of the webhook to test (default: ./{LOCAL_TARGET}, or else linstor-scheduler)",
    },
    "--values": {"metavar": "FILE", "action": "append", "help": "Helm values, laid over the target's"},
    "--set": {"metavar": "KEY=VALUE", "action": "append", "help": "as in helm; it comes after --values"},
    "--set-string": {"metavar": "KEY=VALUE", "action": "append", "help": "as --set, and the value is always text"},
    "--checks": {
        "metavar": "PATH",
        "action": "append",
        "help": "also run your own checks: a file, or a folder of them",
    },
    "--out": {
        "metavar": "DIR",
        "type": named_path,
        "default": DEFAULT_OUT,
        "help": f"where the reports go (default: {DEFAULT_OUT})",
    },
    "--keep": {"action": "store_true", "help": "leave the cluster running, and say how to reach it"},
    "--node-image": {"metavar": "IMAGE", "help": "kind's node image, for one version"},
    "--base-image": {"metavar": "IMAGE", "help": "the base of every image that the suite builds"},
    "--kube-scheduler-image": {"metavar": "IMAGE", "help": "the kube-scheduler image for the chart, as NAME:TAG"},
    "--cert-manager-manifest": {"metavar": "FILE", "help": "install this cert-manager on kind, in place of a stand-in"},
    "--timeout-scale": TIMEOUT_SCALE,
    PYTEST_KUBECONFIG: {"metavar": "FILE", "help": "the cluster for --provider existing; no other is ever used"},
    "--context": {"metavar": "NAME", "help": "a context of that kubeconfig (default: its current one)"},
}


def dest_of(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")
