"""Small Kubernetes objects for the scheduler's servers to read."""

LINSTOR = "linstor.csi.linbit.com"
NAMESPACE = "apps"


def storage_class(name, provisioner=LINSTOR, default=False, created="2026-01-01T00:00:00Z", **parameters):
    annotations = {"storageclass.kubernetes.io/is-default-class": str(default).lower()}
    metadata = {"name": name, "annotations": annotations, "creationTimestamp": created}
    return {"kind": "StorageClass", "metadata": metadata, "provisioner": provisioner, "parameters": parameters}


def volume(name, driver=LINSTOR, handle=None):
    spec = {"csi": {"driver": driver, "volumeHandle": handle or name}}
    return {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def claim(name, storage_class=None, volume=None, size=None, **metadata):
    resources = size and {"requests": {"storage": size}}
    spec = {"storageClassName": storage_class, "volumeName": volume, "resources": resources}
    return {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": NAMESPACE} | metadata,
        "spec": {key: value for key, value in spec.items() if value is not None},
    }


def bound_claim(name, handle=None):
    """A claim and its LINSTOR volume, whose handle differs from its name."""
    return claim(name, "replicated", f"pv-{name}"), volume(f"pv-{name}", handle=handle or name)


def node(name, address=None, labels=None):
    addresses = [{"type": "InternalIP", "address": address}] if address else []
    return {"kind": "Node", "metadata": {"name": name, "labels": labels or {}}, "status": {"addresses": addresses}}


def ephemeral(**spec):
    return {
        "name": "scratch",
        "ephemeral": {"volumeClaimTemplate": {"spec": {"accessModes": ["ReadWriteOnce"]} | spec}},
    }


def pod(*claims, annotations=None, **spec):
    volumes = [{"name": f"v{n}", "persistentVolumeClaim": {"claimName": name}} for n, name in enumerate(claims)]
    volumes += spec.pop("volumes", [])
    base = {"schedulerName": "default-scheduler", "containers": [{"name": "app", "image": "registry.example/app:1"}]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "namespace": NAMESPACE, "annotations": annotations or {}},
        "spec": base | ({"volumes": volumes} if volumes else {}) | spec,
    }


def review(pod, **request):
    base = {
        "uid": "0d8c7a52-review",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "namespace": NAMESPACE,
        "operation": "CREATE",
        "userInfo": {"username": "alice"},
        "object": pod,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": base | request}
