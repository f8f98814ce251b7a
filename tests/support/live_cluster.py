"""An embedded cluster that plays a user's own."""

from contextlib import contextmanager

import yaml

from podconform.cluster.base import ClusterOptions
from podconform.cluster.embedded.provider import EmbeddedCluster
from podconform.common.objects import dig, name_of
from podconform.common.versions import DEFAULT_VERSION, select_versions
from podconform.common.waiting import eventually
from podconform.kube.api import Api, has_status

_CHANGE_BY_THEMSELVES = ("events", "leases", "componentstatuses")


@contextmanager
def live_cluster(images):
    cluster = EmbeddedCluster(*select_versions(DEFAULT_VERSION, "embedded"), ClusterOptions())
    try:
        cluster.start(images)
        yield cluster
    finally:
        cluster.stop()


def every_object(api: Api):
    """Each object's path, to its uid and generation."""
    # Discovery lists a kind for a moment after its definition is gone. Counting afresh skips no kind.
    return eventually("discovery to settle", lambda: _census(api), retry_if=has_status(404))


def _census(api: Api):
    groups = api.request("GET", "/apis").json()["groups"]
    found = {}
    for root in ["/api/v1", *(f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups)]:
        for resource in api.request("GET", root).json()["resources"]:
            if "list" in resource["verbs"] and resource["name"] not in _CHANGE_BY_THEMSELVES:
                for item in api.request("GET", f"{root}/{resource['name']}").json()["items"] or []:
                    path = f"{resource['name']}/{dig(item, 'metadata', 'namespace', default='')}/{name_of(item)}"
                    found[path] = item["metadata"]["uid"], item["metadata"].get("generation")
    return found


def edited_kubeconfig(cluster, path, *, user=None, **server):
    """The cluster's kubeconfig, with other credentials or other settings of the server."""
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= {key.replace("_", "-"): value for key, value in server.items()}
    if user:
        config["users"][0]["user"] = user
    path.write_text(yaml.safe_dump(config))
    return path


def kubeconfig_with_role(cluster, folder, name, rules):
    """For a ServiceAccount that may do only this, and only in the namespace `default`."""
    api, rbac = cluster.api, "rbac.authorization.k8s.io"
    metadata = {"name": name, "namespace": "default"}
    account = api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    api.create({"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": metadata, "rules": rules})
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", **metadata}],
    }
    api.create({"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": metadata, **binding})
    token = api.request("POST", f"{api.path_of(account)}/token", {"spec": {}}).json()["status"]["token"]
    return edited_kubeconfig(cluster, folder / name, user={"token": token})
