"""What pods' containers have printed."""

from collections.abc import Iterable

from podconform.cluster.base import Cluster
from podconform.common.objects import Json, name_of
from podconform.pods.workloads import container_statuses


def logs_of(cluster: Cluster, pods: Iterable[Json]) -> dict[str, str]:
    """By the names of pod and container."""
    return {
        f"{name_of(pod)}, {status['name']}": cluster.logs(pod, status["name"])
        for pod in pods
        for status in container_statuses(pod)
    }
