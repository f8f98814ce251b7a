"""The configuration that kind is given."""

import math
from pathlib import Path

import yaml

from podconform.cluster.webhook_calls import DISABLED_METRICS
from podconform.core.errors import CannotTell
from podconform.core.objects import Json, merge_values
from podconform.core.versions import Version

# In a checkout this is a link to the file at the root; a wheel holds a copy.
CONFIG_FILE = Path(__file__).with_name("kind-config.yaml")
_KUBEADM_SECONDS = {"controlPlaneComponentHealthCheck": 240, "kubeletHealthCheck": 240, "kubernetesAPICall": 60}


def config_for(version: Version) -> Json:
    try:
        config = yaml.safe_load(CONFIG_FILE.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise CannotTell(f"cannot read {CONFIG_FILE.resolve()}: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise CannotTell(f"{CONFIG_FILE.resolve()} holds no kind configuration")
    config = merge_values(config, {"featureGates": version.feature_gates})
    # Disabling the wrong metric makes the API server panic, and only `embedded` has tried the list.
    return _with_few_metrics(config) if version.embedded else config


def with_timeouts(config: Json, scale: float) -> Json:
    """Stretch kubeadm's time-outs, in both its API versions: which one is used depends on the kind release."""
    if scale <= 1:
        return config
    timeouts = {name: f"{math.ceil(seconds * scale)}s" for name, seconds in _KUBEADM_SECONDS.items()}
    api_server = {"timeoutForControlPlane": timeouts["controlPlaneComponentHealthCheck"]}
    return _patched(
        config,
        {"apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "ClusterConfiguration", "apiServer": api_server},
        {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration", "timeouts": timeouts},
    )


def _with_few_metrics(config: Json) -> Json:
    """kind gives these versions kubeadm's v1beta3, whose `extraArgs` is a map, so kind's own arguments stay."""
    patch = {"apiServer": {"extraArgs": {"disabled-metrics": DISABLED_METRICS}}}
    return _patched(config, {"apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "ClusterConfiguration", **patch})


def _patched(config: Json, *patches: Json) -> Json:
    present = config.get("kubeadmConfigPatches") or []
    return config | {"kubeadmConfigPatches": [*present, *map(yaml.safe_dump, patches)]}
