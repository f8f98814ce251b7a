"""What a release's containers have printed."""

from podconform.cluster.base import Cluster
from podconform.common.objects import name_of
from podconform.deploy.release import Release
from podconform.pods.workloads import container_statuses


def logs_of(cluster: Cluster, release: Release) -> dict[str, str]:
    """By the names of pod and container."""
    return {
        f"{name_of(pod)}, {status['name']}": cluster.logs(pod, status["name"])
        for pod in release.pods()
        for status in container_statuses(pod)
    }
