"""How a probe's time and memory grow with the workloads that `kubectl get -A -o yaml` gives it."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.figures import Figure, peak_of
from podconform.common.objects import Json
from podconform_fixtures.faults.direct import served
from podconform_fixtures.webhooks.correct import INJECTOR_OWNS, TRIGGER


def measure(folder: Path) -> Iterator[Figure]:
    (few, _), (many, peak) = _probe(100, folder), _probe(1000, folder)
    yield Figure("a probe of 1,000 workloads / of 100", many / few, 10, f"{many:.0f} s / {few:.0f} s")
    size = (folder / "workloads.yaml").stat().st_size / 2**20
    yield Figure("probe's peak MiB, 1,000 workloads", peak, 256, f"from {size:.1f} MiB of YAML")


def _probe(count: int, folder: Path) -> tuple[float, float]:
    """Its seconds and its peak MiB."""
    file, ca = folder / "workloads.yaml", folder / "ca.crt"
    file.write_text(yaml.safe_dump({"kind": "List", "items": [_deployment(number) for number in range(count)]}))
    with served("sidecar-injector", ca) as url:
        began = time.monotonic()
        allowed = [f"--allow={pointer}" for pointer in INJECTOR_OWNS]
        peak, code = peak_of("probe", url, f"--out={folder / 'reports'}", f"--ca={ca}", f"--pod={file}", *allowed)
        seconds = time.monotonic() - began
    if code:
        sys.exit(f"the probe exited with {code}, so its time means nothing")
    return seconds, peak


def _deployment(number: int) -> Json:
    """No two have the same pod. Every second one asks for the sidecar."""
    name = f"service-{number}"
    containers = [
        {
            "name": role,
            "image": f"registry.example/{name}-{role}:1.{number}",
            "env": [{"name": f"SETTING_{n}", "value": f"https://{role}{n}.{name}.example/v{n}"} for n in range(20)],
            "ports": [{"containerPort": port, "protocol": "TCP"}],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": port}},
            "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
            "volumeMounts": [{"name": "settings", "mountPath": "/settings"}],
        }
        for port, role in enumerate(("app", "worker"), 8080)
    ]
    template = {
        "metadata": {"labels": {"app": name, TRIGGER: "true" if number % 2 else "false"}},
        "spec": {"containers": containers, "volumes": [{"name": "settings", "configMap": {"name": name}}]},
    }
    metadata = {"name": name, "namespace": f"team-{number // 10}", "resourceVersion": str(number)}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": template}}
