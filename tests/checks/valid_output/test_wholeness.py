import pytest

from podconform.checks.valid_output import derived
from podconform.checks.valid_output.wholeness import Named, loose_ends, named_objects, shortfall, unlike
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import builtin_fields
from podconform.kube.calls import Calls
from podconform.pods.diff import diff_pods
from podconform.pods.merge import merge_pods
from podconform.pods.schema import builtin_schema
from podconform.pods.starting import fatal_changes

POD = {"metadata": {"name": "plain-1"}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}}
NAMELESS = POD | {"metadata": {"generateName": "plain-"}}
VOLUME = {"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}
MOUNTS = [{"name": "v", "mountPath": "/v"}]


def app(name="app", **fields):
    return {"spec": {"containers": [{"name": name, **fields}]}}


def env(**values):
    return app(env=[{"name": name, "value": value} for name, value in values.items()])


def inits(*names):
    return {"spec": {"initContainers": [{"name": name, "volumeMounts": MOUNTS} for name in names]}}


def laid(pod, *overlays):
    for overlay in overlays:
        pod = merge_pods(pod, overlay)
    return pod


def result(sent, *added):
    return AdmissionResult("hook", sent, laid(sent, *added), Calls(), (), sent)


@pytest.mark.parametrize(
    ("added", "words"),
    [
        ([VOLUME], "no container mounts the volume v"),
        ([env(URL="$(HOST):1", HOST="h")], "$(HOST) stays as it is in the container app, as the variable comes after"),
        ([app(args=["--node=$(NODE)"])], "is not set"),
        ([env(ROLE="<no value>")], "it writes <no value>"),
    ],
)
def test_a_loose_end_is_named_unless_the_pod_brought_it(added, words):
    after = laid(POD, *added)
    assert words in loose_ends(POD, after)[0]
    assert loose_ends(after, after) == []


@pytest.mark.parametrize(
    "added",
    [
        [VOLUME, app(volumeMounts=MOUNTS)],
        [env(HOST="h", URL="$(HOST):1")],
        [app(args=["$(date) $$(ESCAPED) $(KUBERNETES_SERVICE_HOST)"])],
        [app(args=["$(NODE)"], envFrom=[{"configMapRef": {"name": "c"}}])],
    ],
)
def test_what_a_kubelet_resolves_is_no_loose_end(added):
    assert loose_ends(POD, laid(POD, *added)) == []


def test_a_volume_must_be_filled_before_the_pods_own_init_container_gets_it():
    before = laid(POD, {"spec": {"initContainers": [{"name": "own"}]}})
    assert "starts before copy fills it" in loose_ends(before, laid(POD, VOLUME, inits("own", "copy")))[0]
    assert loose_ends(before, laid(POD, VOLUME, inits("copy", "own"))) == []


@pytest.mark.parametrize(
    ("variant", "gaps"),
    [
        (result(NAMELESS, env(A="plain-", B="b")), []),
        (result(NAMELESS, env(A="", B="b")), ["spec.containers[app].env[A].value is made of the pod's name"]),
        (result(NAMELESS, env(A="a", B="")), ["spec.containers[app].env[B].value is empty"]),
        (result(NAMELESS, env(B="b")), ["it lacks spec.containers[app].env[A]"]),
        (result(NAMELESS), ["it is left as it is"]),
        (result(laid(POD, env(A="own")), env(B="b")), []),
        (result(laid(POD, env(A="own"))), []),
        (result(laid(POD, {"spec": {"hostNetwork": True}})), []),
    ],
)
def test_a_like_pod_must_get_what_the_trigger_got(variant, gaps):
    found = shortfall(result(POD, env(A="plain-1", B="b")), variant)
    assert [gap[: len(words)] for gap, words in zip(found, gaps, strict=True)] == gaps


def test_a_random_name_a_lost_trigger_and_a_value_of_its_own_are_no_shortfall():
    assert shortfall(result(POD, env(A1="a")), result(NAMELESS, env(A2="a"))) == []
    with_trigger = laid(POD, VOLUME)
    assert shortfall(result(with_trigger, env(A="a")), result(POD)) == []
    default = app(workingDir="/default")
    assert shortfall(result(POD, default), result(laid(POD, app(workingDir="/own")))) == []


def test_like_containers_get_the_same_each_with_its_own_name():
    pod, (one, two, _) = derived.with_like_containers(POD), derived.LIKE

    def found(**values):
        added = [app(name.replace("_", "-"), env=[{"name": "N", "value": value}]) for name, value in values.items()]
        return list(unlike(diff_pods(pod, laid(pod, *added)), (one, two)))

    assert found(like_one=one, like_two=two) == []
    assert found(like_one="a") == [f"{two} gets nothing like spec.containers[{one}].env[N]"]
    assert found(like_one=two, like_two=two) == [f"spec.containers[{one}].env[N] names {two}"]


def test_only_objects_that_are_not_optional_are_needed():
    sources = [{"configMap": {"name": "c", "items": [{"key": "k", "path": "p"}]}}, {"secret": {"optional": True}}]
    volumes = [{"name": "a", "secret": {"secretName": "s"}}, {"name": "b", "projected": {"sources": sources}}]
    variable = {"name": "V", "valueFrom": {"secretKeyRef": {"name": "t", "key": "password"}}}

    needed = named_objects(laid(POD, {"spec": {"volumes": volumes}}, app(env=[variable])))

    assert needed == {Named("Secret", "s", ()), Named("ConfigMap", "c", ("k",)), Named("Secret", "t", ("password",))}


def test_a_name_that_a_kubelet_cannot_look_up_is_fatal():
    broken = app(readinessProbe={"httpGet": {"port": "web"}}, volumeMounts=[MOUNTS[0] | {"subPathExpr": "$(POD)"}])
    cure = app(ports=[{"name": "web", "containerPort": 1}], env=[{"name": "POD"}])

    assert len(list(fatal_changes(POD, laid(POD, broken)))) == 2
    assert list(fatal_changes(POD, laid(POD, broken, cure))) == []
    assert (
        list(fatal_changes(laid(POD, broken), laid(POD, broken, app(startupProbe={"httpGet": {"port": "web"}})))) == []
    )


def test_variants_come_from_the_pod_the_schema_and_the_patch():
    pod = laid(POD, app(command=["run"]), {"metadata": {"annotations": {"a.io/b": "c"}}})

    lesser = derived.without_each_field(pod)
    assert "command" not in lesser["without spec.containers[app].command"]["spec"]["containers"][0]
    assert lesser["without metadata.annotations[a.io/b]"]["metadata"]["annotations"] == {}
    assert not {"without metadata.name", "without spec.containers"} & lesser.keys()

    alone = derived.with_each_field_alone(builtin_fields(), POD)["with only spec.containers.resources.limits"]
    assert list(alone["spec"]["containers"][0]["resources"]) == ["limits"]

    inherited = derived.inherited_settings(builtin_schema())
    assert {"with hostUsers true", "with hostUsers false", "with runAsUser 0 and runAsNonRoot true"} <= inherited.keys()

    parts = derived.with_part_of(POD, result(POD, env(A="a", B="b")).changes)
    assert [len(part["spec"]["containers"][0]["env"]) for part in parts.values()] == [1, 1, 2]
