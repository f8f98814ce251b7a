"""Pods out of users' files, and one pod merged over another."""

import copy

import pytest
import yaml

from podconform.common.errors import CannotTell
from podconform.pods.files import read_pods
from podconform.pods.merge import merge_pods

SPEC = {"containers": [{"name": "app", "image": "app:1"}], "futureField": False}
TEMPLATE = {"metadata": {"labels": {"a": "b"}}, "spec": SPEC}
POD = {"apiVersion": "v1", "kind": "Pod", **TEMPLATE}


@pytest.fixture
def read(tmp_path):
    def read(*documents):
        (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(documents, sort_keys=False))
        return read_pods(tmp_path / "pods.yaml")

    return read


@pytest.mark.parametrize(
    "document",
    [
        POD,
        TEMPLATE,
        [POD],
        {"kind": "List", "items": [{"kind": "Secret"}, POD]},
        {"kind": "PodList", "items": [TEMPLATE]},
    ],
)
def test_pods_and_lists(read, document):
    assert read({"kind": "Service", "spec": {}}, "a stray word", document) == [POD]


@pytest.mark.parametrize(
    "workload",
    [
        {"kind": "Deployment", "spec": {"template": TEMPLATE}},
        {"kind": "Rollout", "spec": {"template": TEMPLATE}},
        {"kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": TEMPLATE}}}},
        {"kind": "PodTemplate", "template": TEMPLATE},
    ],
)
def test_templates_take_their_workloads_name_and_namespace(read, workload):
    (pod,) = read(workload | {"metadata": {"name": "web", "namespace": "shop"}})
    assert pod == POD | {"metadata": {"labels": {"a": "b"}, "generateName": "web-", "namespace": "shop"}}


@pytest.mark.parametrize(
    "spec",
    [
        {"replicatedJobs": [{"template": {"spec": {"template": TEMPLATE}}}] * 2},
        {"headGroupSpec": {"template": TEMPLATE}, "workerGroupSpecs": [{"template": TEMPLATE}]},
        {"leaderWorkerTemplate": {"leaderTemplate": TEMPLATE, "workerTemplate": TEMPLATE}},
    ],
    ids=["JobSet", "Ray", "LeaderWorkerSet"],
)
def test_a_custom_workloads_templates_are_found_at_any_depth(read, spec):
    pods = read({"apiVersion": "example.com/v1", "kind": "Any", "metadata": {"name": "a"}, "spec": spec})
    assert pods == [POD | {"metadata": {"labels": {"a": "b"}, "generateName": "a-"}}] * 2


@pytest.mark.parametrize(
    "other",
    [
        {"kind": "CustomResourceDefinition", "spec": {"versions": [{"openAPIV3Schema": {"default": TEMPLATE}}]}},
        {"kind": "Any", "metadata": {"annotations": {"a": TEMPLATE}}, "status": {"last": TEMPLATE}},
        {"kind": "Prometheus", "spec": SPEC},
    ],
)
def test_what_only_looks_like_a_template_is_skipped(read, other):
    assert read(other, POD) == [POD]


def test_a_stateful_sets_pod_has_its_claims(read):
    spec = {"template": TEMPLATE, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    (pod,) = read({"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec})
    assert pod["spec"]["volumes"] == [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]


def test_a_stored_pod_loses_what_the_server_added(read):
    stored = copy.deepcopy(POD) | {"status": {"phase": "Running"}}
    stored["metadata"] |= {"uid": "1", "resourceVersion": "2", "managedFields": [{}], "creationTimestamp": "2030"}
    stored["spec"] |= {"nodeName": "a", "priority": 0, "volumes": [{"name": "kube-api-access-b2x4z"}]}
    stored["spec"]["containers"][0]["volumeMounts"] = [{"name": "kube-api-access-b2x4z", "mountPath": "/token"}]
    assert read(stored) == [POD]


def test_a_whole_number_may_have_a_point(read):
    assert repr(read(POD | {"spec": SPEC | {"priority": 5.0}})[0]["spec"]["priority"]) == "5"


def test_a_written_pod_keeps_its_node(read):
    assert read(POD | {"spec": SPEC | {"nodeName": "a"}})[0]["spec"]["nodeName"] == "a"


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"kind": "VirtualMachine", "spec": {"template": {"spec": {"domain": {}}}}}, "holds no Pod"),
        ({"kind": "Pod", "spec": {"containers": []}}, ":2: the pod has no containers"),
        ({"kind": "Pod", "spec": {"containers": [None]}}, ":4: 'spec.containers.0' must be a map"),
        ({"kind": "Pod", "spec": {"containers": [{"image": "a"}]}}, ":4: the container has no name"),
        ({"kind": "Pod", "metadata": {"labels": {"a": True}}}, ":4: 'metadata.labels.a' must be of type string"),
        ({"kind": "Pod", "spec": {"overhead": {"cpu": "n/a"}}}, ":4: 'spec.overhead.cpu' must be a quantity"),
        ({"kind": "Pod", "spec": {"initcontainers": []}}, ":3: 'spec.initcontainers' .* mean initContainers"),
        ({"kind": "Job", "spec": {"template": {"metdaata": {}, "spec": SPEC}}}, ":4: 'metdaata' .* mean metadata"),
        ({"kind": "Job", "spec": {"template": {"spec": {"containers": {}}}}}, ":5: 'spec.containers' must be a list"),
    ],
)
def test_bad_pods_are_named_by_line(read, document, message):
    with pytest.raises(CannotTell, match=message):
        read(document)


def test_merge_joins_lists_by_merge_key_with_the_base_first():
    tcp, udp = {"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}
    base = {"spec": {"containers": [{"name": "b", "args": ["x"], "ports": [tcp]}], "tolerations": [{"key": "1"}]}}
    overlay = {
        "spec": {
            "containers": [{"name": "a"}, {"name": "b", "args": ["y"], "ports": [udp]}],
            "tolerations": [{"key": "2"}, {"key": "1"}],
        }
    }
    untouched = copy.deepcopy((base, overlay))

    assert merge_pods(base, overlay)["spec"] == {
        "containers": [{"name": "b", "args": ["y"], "ports": [tcp, udp]}, {"name": "a"}],
        "tolerations": [{"key": "1"}, {"key": "2"}],
    }
    assert (base, overlay) == untouched
