"""What an API server gives every pod, for when there is none to ask."""

from podconform.core.objects import Json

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
    "imagePullPolicy": "IfNotPresent",
    "resources": {},
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}


def with_defaults(pod: Json) -> Json:
    """Webhooks see a pod after defaulting, and may rely on what is always there."""
    spec = SPEC_DEFAULTS | pod["spec"]
    for key in spec.keys() & {"containers", "initContainers", "ephemeralContainers"}:
        spec[key] = [_CONTAINER_DEFAULTS | container for container in spec[key]]
    return pod | {"metadata": {"creationTimestamp": None} | pod["metadata"], "spec": spec, "status": {}}
