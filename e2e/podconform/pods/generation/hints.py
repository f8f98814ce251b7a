"""What the API server's validation demands and the schema does not say.

Keys are the ends of dotted field paths, and the longest match wins. A field with no hint is still generated, from its
type alone. Where there is a choice the value is not the default, since the server would put a lost default back.
"""

from typing import Any

from podconform.common.objects import Json

USUAL: Any = ...  # the value that the field gets by itself
ABSENT = None
IMAGE = "registry.example/sample:1"

BY_TYPE: dict[str, Any] = {
    "boolean": True,
    "integer": 7,
    "number": 1.5,
    "quantity": "64Mi",
    "int-or-string": 8080,
    "time": "2030-01-02T03:04:05Z",
}

# For a list, the value of its one item.
VALUES: dict[str, Any] = {
    "^apiVersion": "v1",
    "^kind": "Pod",
    "finalizers": "example.com/sample",
    "generateName": "sample-",
    "ownerReferences.apiVersion": "example.com/v1",
    "ownerReferences.kind": "Sample",
    "ownerReferences.uid": "00000000-0000-4000-8000-000000000001",
    # The pod
    "spec.dnsPolicy": "Default",
    "spec.overhead": {"cpu": "10m"},
    "spec.preemptionPolicy": "PreemptLowerPriority",
    "spec.priority": 2_000_000_000,
    "spec.priorityClassName": "system-cluster-critical",
    "spec.resources.limits": {"cpu": "64", "memory": "256Gi"},
    "spec.resources.requests": {"cpu": "32", "memory": "128Gi"},
    "spec.restartPolicy": "OnFailure",
    "spec.serviceAccount": "default",
    "spec.serviceAccountName": "default",
    "conditionType": "example.com/ready",
    "evictionResponders.name": "example.com/responder",
    "hostAliases.ip": "192.0.2.1",
    "nameservers": "192.0.2.53",
    "matchExpressions.operator": "In",
    "matchFields.key": "metadata.name",
    "matchFields.operator": "In",
    "os.name": "linux",
    "sysctls.name": "kernel.shm_rmid_forced",
    "tolerations.effect": "NoExecute",
    "tolerations.operator": "Equal",
    "whenUnsatisfiable": "DoNotSchedule",
    # Containers
    "containers.name": "sample",
    "initContainers.name": "sample-init",
    "ephemeralContainers.name": "sample-debug",
    "image": IMAGE,
    "imagePullPolicy": "Never",
    "bindMountOptions": "noexec",
    "capabilities.add": "NET_BIND_SERVICE",
    "capabilities.drop": "ALL",
    "claims.name": "sample-claim",
    "resourceClaims.name": "sample-claim",
    "containerPort": 18080,
    "hostPort": 18080,
    "hostIP": "127.0.0.1",
    "ports.name": "sample",
    "ports.protocol": "UDP",
    "devicePath": "/dev/sample",
    "divisor": "1m",
    "fieldRef.apiVersion": "v1",
    "fieldPath": "metadata.name",
    "fileKeyRef.volumeName": "sample-scratch",
    "gmsaCredentialSpec": "{}",
    "hostProcess": False,
    "httpGet.path": "/sample",
    "httpGet.protocol": "HTTP1",
    "httpGet.scheme": "HTTPS",
    "limits": {"cpu": "200m", "memory": "128Mi"},
    "requests": {"cpu": "100m", "memory": "64Mi"},
    "mountPath": "/sample",
    "mountPropagation": "None",
    "procMount": "Default",
    "recursiveReadOnly": "IfPossible",
    "resizePolicy.resourceName": "cpu",
    "resizePolicy.restartPolicy": "NotRequired",
    "resourceFieldRef.resource": "limits.cpu",
    "restartPolicy": "Always",
    "restartPolicyRules.action": "Restart",
    "appArmorProfile.type": "RuntimeDefault",
    "seccompProfile.type": "RuntimeDefault",
    "sleep.seconds": 1,
    "stopSignal": "SIGUSR1",
    "successThreshold": 1,
    "readinessProbe.successThreshold": 2,
    "tcpSocket.port": "sample",
    "terminationMessagePath": "/sample-message",
    "terminationMessagePolicy": "FallbackToLogsOnError",
    "volumeDevices.name": "sample-block",
    "volumeMounts.name": "sample-scratch",
    # Volumes
    "accessModes": "ReadWriteOnce",
    "azureDisk.cachingMode": "ReadOnly",
    "azureDisk.kind": "Managed",
    "diskURI": "/subscriptions/sample/disks/sample",
    "dataSource.apiGroup": "example.com",
    "dataSourceRef.apiGroup": "example.com",
    "emptyDir.medium": "Memory",
    "expirationSeconds": 7200,
    "maxExpirationSeconds": 7200,
    "hostPath.path": "/sample",
    "hostPath.type": "Directory",
    "image.pullPolicy": "Never",
    "image.reference": IMAGE,
    "initiatorName": "iqn.2001-04.com.example:initiator",
    "iqn": "iqn.2001-04.com.example:target",
    "keyType": "ED25519",
    "nfs.path": "/sample",
    "quobyte.registry": "registry.example:7861",
    "signerName": "example.com/signer",
    "userAnnotations": {"example.com/sample": "sample"},
    "volumeClaimTemplate.spec.resources.limits": {"storage": "2Gi"},
    "volumeClaimTemplate.spec.resources.requests": {"storage": "1Gi"},
    "volumeClaimTemplate.spec.volumeMode": "Block",
}

# The API tells these from absent, but refuses their zero.
NO_ZERO = (
    *("activeDeadlineSeconds", "expirationSeconds", "maxExpirationSeconds", "minDomains", "spec.priority"),
    *("livenessProbe.terminationGracePeriodSeconds", "startupProbe.terminationGracePeriodSeconds"),
)
# Empty values with a meaning of their own. False and 0 need no hint.
EMPTY: dict[str, Any] = {"emptyDir": {}, "labelSelector": {}, "namespaceSelector": {}, "storageClassName": ""}

# Types that hold exactly one of some fields, the first by default. `*` is every field that is itself an object.
UNIONS = {
    "Volume": ("emptyDir", "*"),
    "VolumeProjection": ("configMap", "*"),
    "Probe": ("tcpSocket", "*"),
    "LifecycleHandler": ("exec", "*"),
    "EnvFromSource": ("configMapRef", "*"),
    "EnvVarSource": ("fieldRef", "*"),
    "DownwardAPIVolumeFile": ("fieldRef", "*"),
    "ClusterTrustBundleProjection": ("name", "signerName"),
    "FCVolumeSource": ("wwids", "targetWWNs"),
    "FlockerVolumeSource": ("datasetName", "datasetUUID"),
    "PodResourceClaim": ("resourceClaimName", "resourceClaimTemplateName"),
    "ClaimSource": ("resourceClaimName", "resourceClaimTemplateName"),
}

_SIDECAR = {"restartPolicy": "Always"}
# What must go with a field. Paths start beside it, or at the pod with `^`.
NEEDS: dict[str, dict[str, Any]] = {
    "spec.priority": {"priorityClassName": USUAL},
    "spec.overhead": {"runtimeClassName": USUAL},
    "spec.hostnameOverride": {"setHostnameAsFQDN": ABSENT},
    "containers": {"containers.image": USUAL},
    "initContainers": {"initContainers.image": USUAL},
    "ephemeralContainers": {"ephemeralContainers.image": USUAL},
    "initContainers.lifecycle": _SIDECAR,
    "initContainers.livenessProbe": _SIDECAR,
    "initContainers.readinessProbe": _SIDECAR,
    "initContainers.startupProbe": _SIDECAR,
    "restartPolicyRules": {"restartPolicy": USUAL, "restartPolicyRules.exitCodes.values": USUAL},
    "claims": {"^spec.resourceClaims.name": USUAL},
    "exec": {"exec.command": USUAL},
    "localhostProfile": {"type": "Localhost"},
    "privileged": {"allowPrivilegeEscalation": True},
    "recursiveReadOnly": {"readOnly": True},
    "stopSignal": {"^spec.os.name": USUAL},
    "subPath": {"subPathExpr": ABSENT},
    "valueFrom": {"value": ABSENT},
    "volumeDevices": {"^spec.hostUsers": True},
    "windowsOptions": {"^spec.os.name": ABSENT},
    "dnsConfig.options": {"options.name": USUAL},
    "tolerations": {"tolerations.key": USUAL, "tolerations.effect": USUAL},
    "matchExpressions": {"matchExpressions.values": USUAL},
    "matchFields": {"matchFields.values": USUAL},
    "matchLabelKeys": {"labelSelector.matchLabels": USUAL},
    "mismatchLabelKeys": {"labelSelector.matchLabels": USUAL},
    "nodeSelectorTerms": {"nodeSelectorTerms.matchExpressions.key": USUAL},
    "configMap": {"configMap.name": USUAL},
    "configMapKeyRef": {"configMapKeyRef.name": USUAL},
    "configMapRef": {"configMapRef.name": USUAL},
    "secretKeyRef": {"secretKeyRef.name": USUAL},
    "secretRef": {"secretRef.name": USUAL},
    "sources.secret": {"secret.name": USUAL},
    "volumes.secret": {"secret.secretName": USUAL},
    "volumes.image": {"image.reference": USUAL},
    "items.resourceFieldRef": {"resourceFieldRef.containerName": USUAL},
    "azureDisk": {"azureDisk.kind": USUAL},
    "chapAuthDiscovery": {"secretRef.name": USUAL},
    "chapAuthSession": {"secretRef.name": USUAL},
    "clusterTrustBundle.labelSelector": {"signerName": USUAL},
    "podCertificate": {"podCertificate.keyPath": USUAL, "podCertificate.certificateChainPath": USUAL},
    "fc.lun": {"targetWWNs": USUAL},
    "fc.targetWWNs": {"lun": USUAL},
    "storageos": {"storageos.volumeName": USUAL},
    "dataSource": {"dataSource.apiGroup": USUAL, "dataSourceRef.name": ABSENT},
    "dataSourceRef": {"dataSourceRef.apiGroup": USUAL},
    "ephemeral": {
        "ephemeral.volumeClaimTemplate.spec.accessModes": USUAL,
        "ephemeral.volumeClaimTemplate.spec.resources.requests": USUAL,
    },
}

# The volumes that containers refer to.
_SCRATCH = {"name": "sample-scratch", "emptyDir": {}}
VOLUMES: dict[str, Json] = {
    "volumeMounts": _SCRATCH,
    "fileKeyRef": _SCRATCH,
    "volumeDevices": {"name": "sample-block", "persistentVolumeClaim": {"claimName": "sample-block"}},
}

# Fields that often make a webhook leave a pod alone, or clash with many others, travel in a pod of their own.
APART = (
    *("spec.hostIPC", "spec.hostNetwork", "spec.hostPID", "spec.nodeName", "spec.schedulerName"),
    *("spec.priority", "spec.priorityClassName"),
)
# No new pod may have these, or not without a RuntimeClass that matches. Webhooks are called before validation.
NOT_CREATABLE = (
    *("spec.ephemeralContainers", "spec.overhead", "spec.runtimeClassName", "^spec.resources.claims"),
    "readinessProbe.terminationGracePeriodSeconds",
    *(f"volumeClaimTemplate.metadata.{name}" for name in ("name", "generateName", "namespace", "finalizers")),
    "volumeClaimTemplate.metadata.ownerReferences",
)
