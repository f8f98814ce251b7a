"""Renders the chart as a managed or packaged Kubernetes would have it rendered."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from podconform.cluster.version_stub import helm_against
from podconform.cluster.waiting import expect
from podconform.core.target import placeholders
from podconform.harness.environment import Environment
from podconform.harness.release import Release

_SUFFIXES = (("+", "k3s", "1"), ("-", "eks", "-db838b0"), ("-", "gke", ".1146000"))


def suffixed_images(environment: Environment, release: Release) -> list[str]:
    """A line for each image whose tag holds the server's version with its suffix."""
    # --kube-scheduler-image would pin the very tag that a chart works out from the version.
    pinned = placeholders.of_images([placeholders.KUBE_SCHEDULER])
    known = {name: value for name, value in release.known.items() if name not in pinned}
    chart = replace(environment.target.chart, values=placeholders.fill(environment.target.chart.values, known))
    number = re.split("[-+]", environment.kubernetes.removeprefix("v"))[0]

    @cache
    def discovery(path: str) -> bytes:
        return environment.api.request("GET", path).body

    found = []
    for joint, distribution, build in _SUFFIXES:
        version = f"v{number}{joint}{distribution}{build}"
        with helm_against(version, discovery) as helm:
            objects = helm.template(
                release.name, release.namespace, chart, "--validate", "--disable-openapi-validation"
            )
        images = sorted(set(_images(objects)))
        expect(images, f"on {version} the chart renders no image")
        suffixed = re.compile(rf"{re.escape(number)}[-+_.]?{distribution}")
        found += [f"  on {version}: {image}" for image in images if suffixed.search(image)]
    return found


def _images(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("image"), str):
        yield value["image"]
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        yield from _images(child)
