"""What an API server gives every pod, for when there is none to ask."""

from podconform.common.objects import Json

SPEC_DEFAULTS: Json = {
    "dnsPolicy": "ClusterFirst",
    "enableServiceLinks": True,
    "preemptionPolicy": "PreemptLowerPriority",
    "priority": 0,
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "serviceAccountName": "default",
    "terminationGracePeriodSeconds": 30,
    "tolerations": [
        {"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for taint in ("not-ready", "unreachable")
    ],
}
_CONTAINER_DEFAULTS = {
    "resources": {},
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
_TOKEN = "kube-api-access-pdcnf"
_TOKEN_MOUNT = {"name": _TOKEN, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
_OWN_NAMESPACE = {"apiVersion": "v1", "fieldPath": "metadata.namespace"}
_TOKEN_VOLUME = {
    "name": _TOKEN,
    "projected": {
        "defaultMode": 0o644,
        "sources": [
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": _OWN_NAMESPACE}]}},
        ],
    },
}
_MANAGED = {"manager": "podconform", "operation": "Update", "apiVersion": "v1", "time": "2030-01-02T03:04:05Z"}
_MANAGED_FIELDS = [_MANAGED | {"fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {}}}]


def with_defaults(pod: Json) -> Json:
    """Webhooks see a pod after defaulting, and may rely on what is always there."""
    spec = SPEC_DEFAULTS | pod["spec"]
    spec["serviceAccountName"] = pod["spec"].get("serviceAccountName") or spec.get("serviceAccount") or "default"
    for key in spec.keys() & {"containers", "initContainers", "ephemeralContainers"}:
        spec[key] = [_CONTAINER_DEFAULTS | _pull_policy(container) | container for container in spec[key]]
    spec["serviceAccount"] = spec["serviceAccountName"]
    return pod | {"metadata": {"managedFields": _MANAGED_FIELDS} | pod["metadata"], "spec": spec, "status": {}}


def with_token(pod: Json) -> Json:
    """With the ServiceAccount's token mounted, which webhooks that inject an agent look for."""
    spec = dict(pod["spec"])
    if spec.get("automountServiceAccountToken") is False:
        return pod
    for key in spec.keys() & {"containers", "initContainers"}:
        spec[key] = [_with_token_mount(container) for container in spec[key]]
    if spec != pod["spec"]:
        spec["volumes"] = [*(spec.get("volumes") or []), _TOKEN_VOLUME]
    return pod | {"spec": spec}


def _pull_policy(container: Json) -> Json:
    name, _, digest = str(container.get("image")).rpartition("/")[2].partition("@")
    is_latest = name.endswith(":latest") or not (digest or ":" in name)
    return {"imagePullPolicy": "Always" if is_latest else "IfNotPresent"}


def _with_token_mount(container: Json) -> Json:
    mounts = container.get("volumeMounts") or []
    if any(mount.get("mountPath") == _TOKEN_MOUNT["mountPath"] for mount in mounts):
        return container
    return container | {"volumeMounts": [*mounts, _TOKEN_MOUNT]}
