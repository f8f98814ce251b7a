"""Kinds of pod, each as an overlay for a pod that triggers the webhook. One that a cluster refuses is left out."""

import copy
import itertools
from collections.abc import Sequence

from podconform import Json, dig, merge_values
from podconform.checks.valid_output.values import LONGEST_LABEL, LONGEST_SUBDOMAIN, dns_name
from podconform.engine.sweep import value_at
from podconform.pods.changes import Change
from podconform.pods.generation.everyday import EVERYDAY
from podconform.pods.merge import merge_pods
from podconform.pods.workloads import containers_of

Variants = dict[str, Json]  # by the words that follow "a pod" in a message

_EVERY_CONTAINER = "everyContainer"  # beside `metadata` and `spec`: what each container gets, the trigger's too
_DIGEST = "@sha256:" + "0123456789abcdef" * 4
_LONGEST_KEY = f"{dns_name('prefix', LONGEST_SUBDOMAIN)}/{dns_name('key', LONGEST_LABEL)}"
_SMALL = {"cpu": "10m", "memory": "16Mi"}
_MEDIUM = {"cpu": "1", "memory": "1Gi"}
_LARGE = {"cpu": "64", "memory": "512Gi"}
_SELECTOR = {"labelSelector": {"matchLabels": {"example.com/app": "own"}}, "topologyKey": "kubernetes.io/hostname"}
_ZONE = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]}
_DISK = {"key": "example.com/disk", "operator": "Exists"}
_NODE = {"key": "metadata.name", "operator": "In", "values": ["podconform-nowhere"]}


def vary(base: Json, variant: Json) -> Json:
    """The variant's values win, and its list items come first, as some webhooks look only at the first container."""
    overlay = {key: value for key, value in variant.items() if key != _EVERY_CONTAINER}
    pod = merge_pods(merge_pods(overlay, base), overlay)
    if any("resources" in container for container in (variant.get(_EVERY_CONTAINER, {}), *containers_of(variant))):
        pod["spec"].pop("resources", None)  # the trigger's budget for the whole pod has no room for these
    if "generateName" in variant.get("metadata", {}):
        del pod["metadata"]["name"]
    for container in containers_of(pod):
        container.setdefault("image", base["spec"]["containers"][0]["image"])
        container.update(merge_values(container, variant.get(_EVERY_CONTAINER, {})))
    return pod


def without_settings(base: Json) -> Json:
    """The trigger without what a variant can contradict. Other resources, such as a GPU, may be what triggers."""
    pod = copy.deepcopy(base)
    for part in (pod["spec"], *containers_of(pod)):
        part.pop("securityContext", None)
        for amounts, name in itertools.product(("requests", "limits"), _SMALL):
            dig(part, "resources", amounts, default={}).pop(name, None)
    return pod


def without_parents(pod: Json, changes: Sequence[Change]) -> Variants:
    """The pod without each map, list or object that the webhook writes into: a patch below an absent one errs."""
    parents = {change.place.location[:depth] for change in changes for depth in range(2, len(change.place.location))}
    pods = {}
    for *above, name in sorted(parents, key=str):
        holder = value_at(bare := copy.deepcopy(pod), tuple(above))
        if isinstance(holder, dict) and name != "containers" and holder.pop(name, None):
            pods[f"with no {'.'.join(step for step in (*above, name) if isinstance(step, str))}"] = bare
    return pods


def job_pods(owners: list[Json]) -> Variants:
    metadata = {"labels": {"batch.kubernetes.io/job-name": "job", "job-name": "job"}, "ownerReferences": owners}
    return {
        f"of a Job, with restartPolicy {policy}": {"metadata": metadata, "spec": {"restartPolicy": policy}}
        for policy in ("Never", "OnFailure")
    }


def daemon_pods(owners: list[Json]) -> Variants:
    return {"of a DaemonSet": _required({"matchFields": [_NODE]}) | {"metadata": {"ownerReferences": owners}}}


def with_names(namespace: str, account: str) -> Variants:
    return {
        f"in a namespace of {len(namespace)} characters": {"metadata": {"namespace": namespace}},
        f"with a ServiceAccount name of {len(account)} characters": _spec(serviceAccountName=account),
    }


def _spec(**fields: object) -> Json:
    return {"spec": fields}


def in_every_container(**fields: object) -> Json:
    return {_EVERY_CONTAINER: fields}


def _container(**fields: object) -> Json:
    return _spec(containers=[{"name": "own", **fields}])


def _named(name: str) -> Json:
    return _spec(containers=[{"name": name}])


def _required(*terms: Json) -> Json:
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    return _spec(affinity={"nodeAffinity": required})


# Either sign of Windows is enough for a webhook to go by.
WINDOWS = {"for Windows": _spec(os={"name": "windows"}, nodeSelector={"kubernetes.io/os": "windows"})}
HOST_NETWORK = {"on the host's network": _spec(hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")}
WITH_REQUESTS = {"with requests": in_every_container(resources={"requests": _SMALL})}
WITH_LIMITS = {"with limits": in_every_container(resources={"requests": _MEDIUM, "limits": _MEDIUM})}
POD_BUDGET = {"with 1 CPU and 1 GiB for the whole pod": _spec(resources={"requests": _MEDIUM, "limits": _MEDIUM})}
NODE_AFFINITY = {
    "with one node affinity term": _required({"matchExpressions": [_ZONE]}),
    "with two node affinity terms": _required({"matchExpressions": [_ZONE]}, {"matchExpressions": [_DISK]}),
    "tied to one node, as a DaemonSet's is": _required({"matchFields": [_NODE]}),
}

_NO_PRIVILEGES = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_CONFINED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
# An added container inherits from the pod, and nothing from the other containers.
RESTRICTED = {
    "with a securityContext for the pod": _spec(securityContext=_CONFINED)
    | in_every_container(securityContext=_NO_PRIVILEGES),
    "with a securityContext for each container": in_every_container(securityContext=_CONFINED | _NO_PRIVILEGES),
}

_USER = {"runAsNonRoot": True, "runAsUser": 1000}
NON_ROOT = {
    "that must not run as root": _spec(securityContext=_USER),
    "whose containers must not run as root": in_every_container(securityContext=_USER),
    "that runs as root": _spec(securityContext={"runAsUser": 0, "runAsNonRoot": False}),
}

IMAGES = {
    f"with an image {shape}": _container(image=image)
    for shape, image in {
        "that has no registry or tag": "busybox",
        "that has no registry, and dots in its tag": "busybox:1.36.1-musl",
        "that has no registry, and an owner": "team/busybox:1",
        "on localhost": "localhost/busybox:1",
        "that has a port and no tag": "registry.example:5000/busybox",
        "by digest": f"registry.example/busybox{_DIGEST}",
        "by tag and digest": f"registry.example/team/busybox:1.36{_DIGEST}",
        "that is very long": f"registry.example/{'team_a/' * 20}busybox:{'V1.0_' * 25}{_DIGEST}",
    }.items()
}

# A webhook may take more care over the first container than over the others.
EVERY_KIND_OF_CONTAINER = _spec(
    containers=[{"name": "first"}],
    initContainers=[{"name": "own-init"}, {"name": "own-sidecar", "restartPolicy": "Always"}],
)

NAMELESS = "with only a generateName"
FULLER = "with every kind of container"
ORDINARY = {NAMELESS: {"metadata": {"generateName": "generated-"}}, FULLER: EVERY_KIND_OF_CONTAINER, **EVERYDAY}
KINDS = {
    **ORDINARY,
    "bound to a node": _spec(nodeName="podconform-nowhere"),
    "with a scheduling gate": _spec(schedulingGates=[{"name": "example.com/own"}]),
    "with its own scheduler": _spec(schedulerName="own-scheduler"),
    "with a priority class": _spec(priorityClassName="system-cluster-critical"),
    "that tolerates everything": _spec(tolerations=[{"operator": "Exists"}]),
    "with anti-affinity and a spread constraint": _spec(
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_SELECTOR]}},
        topologySpreadConstraints=[_SELECTOR | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
    ),
    "with small limits": in_every_container(resources={"limits": _SMALL}),
    "with large requests and no limits": in_every_container(resources={"requests": _LARGE}),
    # Roomy, as no webhook could add a container with requests to a pod whose budget is spent. Requests that
    # are left out would default to just those of the trigger's containers.
    "with limits for the whole pod": _spec(resources={"requests": _LARGE, "limits": _LARGE}),
    "that mounts no account's credentials": _spec(automountServiceAccountToken=False),
    # A webhook that has tested for an object may take its fields for granted.
    "with empty objects": _spec(affinity={}, dnsConfig={}) | in_every_container(securityContext={}, lifecycle={}),
    "with empty objects in others": _spec(affinity={"nodeAffinity": {}, "podAffinity": {}, "podAntiAffinity": {}})
    | in_every_container(securityContext={"capabilities": {}}),
    "with several containers": _spec(containers=[{"name": "own"}, {"name": "other"}]),
    "with an init container": _spec(initContainers=[{"name": "own"}]),
    "with a native sidecar": _spec(initContainers=[{"name": "own", "restartPolicy": "Always"}]),
    "that is privileged": in_every_container(securityContext={"privileged": True}),
    "in the host's process namespace": _spec(hostPID=True, hostIPC=True),
    "with a shared process namespace": _spec(shareProcessNamespace=True),
    "in a user namespace": _spec(hostUsers=False),
    "with its own DNS": _spec(dnsPolicy="None", dnsConfig={"nameservers": ["192.0.2.1", "192.0.2.2", "192.0.2.3"]}),
    **WITH_LIMITS,
    **WINDOWS,
    **HOST_NETWORK,
    **NODE_AFFINITY,
    **RESTRICTED,
}

# What the schema's strings do not cover: the names that every pod has, images, numbers, and the shortest values.
BOUNDARIES = {
    "with a name of 253 characters": {"metadata": {"name": dns_name("pod", LONGEST_SUBDOMAIN)}},
    "with a name of 63 characters": {"metadata": {"name": dns_name("pod", LONGEST_LABEL)}},
    "with a generateName of 253 characters": {"metadata": {"generateName": dns_name("pod", LONGEST_SUBDOMAIN)}},
    "with dots in its name": {"metadata": {"name": "1.2-a.b"}},
    "with a name of one digit": {"metadata": {"name": "0"}},
    "with a container name of 63 characters": _named(dns_name("container", LONGEST_LABEL)),
    "with two container names that differ only in the 63rd character": _spec(
        containers=[{"name": dns_name("container", LONGEST_LABEL - 1) + last} for last in "12"]
    ),
    # A name that is cut short to fit can end in a dash, and no name may.
    "with a container name that is mostly dashes": _named("a".ljust(LONGEST_LABEL - 1, "-") + "z"),
    "with a name that is mostly dashes": {"metadata": {"name": "a".ljust(LONGEST_SUBDOMAIN - 1, "-") + "z"}},
    "with a container name of one digit": _named("0"),
    **IMAGES,
    "with the longest key of a label and an annotation": {
        "metadata": {"labels": {_LONGEST_KEY: "own"}, "annotations": {_LONGEST_KEY: "own"}}
    },
    "with empty values": _container(env=[{"name": "EMPTY"}], args=[""])
    | {"metadata": {"labels": {"empty": ""}, "annotations": {"empty": ""}}},
    "with the lowest numbers": _spec(
        containers=[{"name": "own", "ports": [{"containerPort": 1}], "resources": {"requests": {"cpu": "0"}}}],
        securityContext={"runAsUser": 0, "runAsGroup": 0, "fsGroup": 0},
        terminationGracePeriodSeconds=0,
        activeDeadlineSeconds=1,
    ),
    "with the highest numbers": _spec(
        containers=[{"name": "own", "ports": [{"containerPort": 65535}]}],
        securityContext=dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), 2**31 - 1),
        activeDeadlineSeconds=2**31 - 1,
    ),
    "with unusual quantities": _container(
        resources={"requests": {"cpu": "1m", "memory": "129e6"}, "limits": {"cpu": "1k", "memory": "1Pi"}}
    ),
}
