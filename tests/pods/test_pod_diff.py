"""What counts as a change, who may make it, and how it reads."""

import jsonpatch
import pytest

from podconform.common.errors import CannotTell
from podconform.pods.changes import explain
from podconform.pods.diff import diff_pods
from podconform.pods.ownership import parse_pointer, unowned

APP = "/spec/containers/0"
POD = {
    "metadata": {"generateName": "web-", "name": "web-b2x4z", "labels": {"a.io/b": "c", "empty": ""}},
    "spec": {
        "automountServiceAccountToken": False,
        "hostNetwork": False,
        "securityContext": {"runAsUser": 0, "sysctls": [{"name": "a", "value": "1"}]},
        "initContainers": [{"name": "sidecar", "restartPolicy": "Always"}, {"name": "setup"}],
        "containers": [
            {
                "name": "app",
                "image": "app:1",
                "args": ["-v", "a", "-v", "b"],
                "ports": [{"containerPort": 53, "protocol": "TCP"}, {"containerPort": 53, "protocol": "UDP"}],
                "resources": {"limits": {"cpu": "0.5", "memory": "1Gi"}},
            }
        ],
        "volumes": [
            {"name": "tmp", "emptyDir": {}},
            {"name": "disk", "image": {"reference": "disk:1"}},
            {"name": "kube-api-access-b2x4z", "projected": {}},
        ],
        "tolerations": [{"key": "a", "operator": "Exists", "effect": "NoExecute"}],
        "future": {"off": False},
    },
}


def add(path, value):
    return {"op": "add", "path": path, "value": value}


def remove(path):
    return {"op": "remove", "path": path}


def move(source, path):
    return {"op": "move", "from": source, "path": path}


def changes_of(*patch):
    return diff_pods(POD, jsonpatch.apply_patch(POD, list(patch)))


@pytest.mark.parametrize(
    "noise",
    [
        add("/metadata/creationTimestamp", None),
        add("/metadata/uid", "1"),
        add("/metadata/managedFields", [{"manager": "a"}]),
        add("/metadata/name", "web-zzzzz"),
        add("/metadata/annotations", {}),
        add("/status", {"phase": "Pending"}),
        add("/spec/initContainers/0/resources", {}),
        add("/spec/volumes/2/name", "kube-api-access-zzzzz"),
        add(f"{APP}/env", []),
        add(f"{APP}/ports/0/hostPort", 0),
        add(f"{APP}/resources/limits", {"cpu": "500m", "memory": "1024Mi"}),
        remove("/spec/hostNetwork"),
    ],
    ids=lambda noise: noise["path"],
)
def test_noise_is_no_change(noise):
    assert changes_of(noise) == []


@pytest.mark.parametrize(
    ("operation", "kind", "path"),
    [
        (remove("/spec/volumes/0/emptyDir"), "removed", "spec.volumes[tmp].emptyDir"),
        (remove("/spec/automountServiceAccountToken"), "removed", "spec.automountServiceAccountToken"),
        (add("/spec/automountServiceAccountToken", 0), "changed", "spec.automountServiceAccountToken"),
        (remove("/spec/securityContext/runAsUser"), "removed", "spec.securityContext.runAsUser"),
        (remove("/spec/future/off"), "removed", "spec.future.off"),
        (remove("/metadata/labels/empty"), "removed", "metadata.labels[empty]"),
        (remove("/spec/volumes/2"), "removed", "spec.volumes[kube-api-access]"),
        (remove("/spec/tolerations/0/effect"), "removed", "spec.tolerations[0].effect"),
        (remove(f"{APP}/ports/0"), "removed", "spec.containers[app].ports[53]"),
        (add(f"{APP}/resources/limits/memory", "1G"), "changed", "spec.containers[app].resources.limits[memory]"),
        (add("/metadata/name", "web-other"), "added", "metadata.name"),
        (add("/spec/initContainers/0", {"name": "new"}), "added", "spec.initContainers[new]"),
        (add("/spec/containers/-", {"name": "app"}), "added", "spec.containers[app]"),
        (move("/spec/initContainers/0", "/spec/initContainers/1"), "reordered", "spec.initContainers"),
        (move(f"{APP}/args/1", f"{APP}/args/3"), "reordered", "spec.containers[app].args"),
    ],
)
def test_one_change(operation, kind, path):
    assert [(change.kind, change.path) for change in changes_of(operation)] == [(kind, path)]


def test_a_field_that_moves_to_another_item():
    changes = changes_of(move("/spec/initContainers/0/restartPolicy", "/spec/initContainers/1/restartPolicy"))
    assert [(c.pointer, c.before, c.after) for c in changes] == [
        ("/spec/initContainers/0/restartPolicy", "Always", None),
        ("/spec/initContainers/1/restartPolicy", None, "Always"),
    ]


@pytest.mark.parametrize(
    ("pointer", "operation", "owned"),
    [
        ("/spec/schedulerName", add("/spec/schedulerName", "a"), True),
        ("/spec/scheduler", add("/spec/schedulerName", "a"), False),
        ("/metadata/annotations/a.io~1b", add("/metadata/annotations", {"a.io/b": "c"}), True),
        ("/metadata/annotations/a.io~1b", add("/metadata/annotations", {"a.io/b": "c", "d": "e"}), False),
        ("/metadata/labels", add("/metadata/labels/a.io~1b", "d"), True),
        ("/metadata/labels", remove("/metadata/labels/a.io~1b"), False),
        ("/metadata/labels", remove("/metadata/labels"), False),
        ("/metadata/labels/*", remove("/metadata/labels"), True),
        ("/spec/volumes/-", add("/spec/volumes/0", {"name": "new"}), True),
        ("/spec/volumes/-", add("/spec/volumes/1/image/pullPolicy", "Never"), False),
        ("/spec/volumes/-", remove("/spec/volumes/0"), False),
        ("/spec/volumes", add("/spec/volumes/1/image/pullPolicy", "Never"), True),
        ("/spec/volumes", remove("/spec/volumes/1/image"), False),
        ("/spec", add("/spec/volumes", [{"name": "new"}]), False),
        ("/spec/volumes/*/image", remove("/spec/volumes/1/image"), True),
        ("/spec/containers/*/image", add(f"{APP}/image", "mirror/app:1"), True),
        ("/spec/containers/*/image", add("/spec/containers/-", {"name": "new", "image": "a"}), False),
        ("/spec/containers/*/env/-", add(f"{APP}/env", [{"name": "A"}]), True),
        ("/spec/containers/*/args/-", add(f"{APP}/args", ["-v", "z", "-v", "a", "-v", "b"]), True),
        ("/spec/containers/*/securityContext/runAsUser", add(f"{APP}/securityContext", {"runAsUser": 1}), True),
        ("/spec/containers/*/securityContext/runAsUser", add(f"{APP}/securityContext", {"privileged": True}), False),
        ("/spec/securityContext", remove("/spec/securityContext/runAsUser"), True),
        ("/spec", remove("/spec/securityContext"), False),
        ("/spec/tolerations", add("/spec/tolerations/0/key", "b"), False),
        ("/spec/tolerations/*/key", add("/spec/tolerations/0/key", "b"), True),
        ("/spec/initContainers/*", move("/spec/initContainers/0", "/spec/initContainers/1"), False),
    ],
)
def test_ownership(pointer, operation, owned):
    changes = changes_of(operation)
    assert changes
    assert (unowned(changes, [pointer]) == []) == owned


@pytest.mark.parametrize(
    "pointer",
    [
        *("", "/", "spec.volumes", "/spec/", "/spec/a~2", "/volumes", "/spec/volumes/-/name", "/spec/volumes/disk"),
        *("/metadata/labels/a.io/b", "/metadata/labels/-"),
    ],
)
def test_pointers_that_can_match_nothing(pointer):
    with pytest.raises(CannotTell, match="pointer"):
        parse_pointer(pointer)


def test_explanation():
    assert explain("hook.example", changes_of(move("/spec/volumes/1/image", "/spec/volumes/1/flocker"))).split(
        "\n"
    ) == [
        "hook.example changed fields that it does not own:",
        '  - spec.volumes[disk].image     {"reference": "disk:1"}',
        '  + spec.volumes[disk].flocker   {"reference": "disk:1"}',
        "Either it writes a whole parent, or its Pod type looks like Kubernetes 1.30 or older."
        " Send a JSON patch of only the fields that change.",
    ]


def test_only_losses_in_several_types_date_a_pod_type():
    def said(spec):
        empty = {"spec": {"containers": [{"name": "app", "resources": {}}]}}
        return explain("hook", diff_pods(empty | {"spec": empty["spec"] | spec}, empty), every_field_sent=True)

    claims = {"containers": [{"name": "app", "resources": {"claims": [{"name": "gpu"}], "later": 1}}]}

    assert "Either it writes a whole parent" in said(claims)
    assert "Its Pod type looks like Kubernetes 1.25." in said(claims | {"hostnameOverride": "a"})


def test_losing_an_old_field_says_nothing_of_versions():
    assert "Kubernetes" not in explain("hook", changes_of(remove("/spec/volumes/1/image"), remove(f"{APP}/args")))


def test_a_webhooks_text_stays_text():
    lines = explain("a\x1b[2J", changes_of(add("/metadata/labels/\n\x1b[2J", "\u202e\x07" * 999))).split("\n")
    assert len(lines) == 2
    assert all(line.isprintable() and len(line) < 200 for line in lines)
