"""The plain data behind `other-requests`, and the pods with items that share a key."""

import pytest

from podconform.common.text import reasons_under
from podconform.pods.diff import diff_pods
from podconform.pods.generation.crowd import TWINS, pods_with_shared_keys
from podconform.pods.ownership import Reorder
from podconform.pods.schema import builtin_schema
from podconform.pods.workloads import WORKLOADS, in_a_pod
from podconform.review.hooks import intercepts

POD = {"metadata": {"name": "a", "labels": {"b": "c"}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}


@pytest.mark.parametrize(
    ("rule", "matched"),
    [
        ("pods", {"pods"}),
        ("*", {"pods", "deployments"}),
        ("pods/*", {"pods", "pods/status", "pods/exec"}),
        ("pods/exec", {"pods/exec"}),
        ("*/status", {"pods/status", "deployments/status"}),
        ("*/*", {"pods", "pods/status", "pods/exec", "deployments", "deployments/status"}),
    ],
)
def test_wildcards_match_as_in_the_api_server(rule, matched):
    webhook = {"rules": [{"operations": ["*"], "apiGroups": ["*"], "resources": [rule]}]}
    resources = ("pods", "pods/status", "pods/exec", "deployments", "deployments/status")

    assert {name for name in resources if intercepts(webhook, "UPDATE", "", name, namespaced=True)} == matched


@pytest.mark.parametrize("kind", WORKLOADS, ids=lambda kind: kind.kind)
def test_a_workload_and_its_template_both_have_the_trigger(kind):
    obj = kind.object_for(POD)

    assert obj["metadata"]["labels"] == {"b": "c"}
    assert kind.pod_in(obj)["metadata"]["labels"]["b"] == "c"
    assert kind.pod_in(obj)["spec"]["containers"] == POD["spec"]["containers"]


def test_around_a_template_only_a_loss_is_damage():
    deployment = WORKLOADS[0]
    control, stored = deployment.object_for(POD), deployment.object_for(POD)
    stored["spec"]["replicas"] = 2
    del stored["spec"]["minReadySeconds"], stored["spec"]["template"]["spec"]["restartPolicy"]

    assert [change.path for change in deployment.lost_around_template(control, stored)] == ["spec.minReadySeconds"]


def test_a_pointer_into_a_template_means_the_pod():
    assert in_a_pod("/spec/template/spec/volumes/-") == in_a_pod("/spec/volumes/-") == "/spec/volumes/-"
    assert isinstance(in_a_pod(Reorder("/spec/containers")), Reorder)


def test_every_merge_key_is_shared_or_known_to_be_unique():
    keyed = {field.type for _, field in builtin_schema().walk() if field.merge_key}
    unique = {"Container", "EphemeralContainer", "Volume", "VolumeDevice", "OwnerReference", "LocalObjectReference"}

    assert keyed - TWINS.keys() == unique | {"PodSchedulingGate", "PodResourceClaim", "EvictionResponder"}


def test_each_pod_gains_several_items_in_its_list():
    pods = pods_with_shared_keys(POD)
    ports = diff_pods(POD, pods["with items that share a key in spec.containers.ports"])

    assert [change.after["protocol"] for change in ports] == ["TCP", "UDP", "SCTP"]
    assert "with items that share a key in spec.initContainers.env" in pods


def test_a_refusal_that_quotes_a_whole_template_keeps_its_verdict():
    text = reasons_under("These fail:", {"an update": f"Invalid value: {'a, ' * 2000}: field is immutable"})

    assert text.startswith("These fail:\n  an update: Invalid value: a, ")
    assert text.endswith("field is immutable")
    assert len(text) < 1000
