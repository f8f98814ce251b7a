"""What `--pod` takes, and which of many pods are swept."""

import io
import json
import sys

import pytest
import yaml

from podconform.common.errors import CannotTell
from podconform.common.objects import merge_values
from podconform.pods import given as given_module
from podconform.pods.choice import FEW, Choice
from podconform.pods.diff import diff_pods
from podconform.pods.given import named_pods

POD = "kind: Pod\nmetadata:\n  labels: {app: a}\nspec:\n  containers: [{name: app, image: 'app:1'}]\n"
PLAIN = yaml.safe_load(POD)


@pytest.fixture
def given(tmp_path, monkeypatch):
    def given(files, *flags):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return named_pods(flags or [list(files)])

    monkeypatch.chdir(tmp_path)
    return given


def test_a_folder_is_read_to_any_depth_and_what_holds_no_pod_is_named(given):
    files = {
        "a/b/pod.yml": POD,
        "a/service.yaml": "kind: Service",
        "a/.git/pod.yaml": POD.replace("app:1", "hidden"),
        "a/README.md": "containers: [",
        "a/chart/account.yaml": "{{ if .Values.account }}",
        "a/chart/pod.yaml": "containers: {{ .Values.containers }}",
        "a/patch.yaml": POD.replace(", image: 'app:1'", ""),
    }
    pods = given(files, ["a"])
    assert list(pods) == ["the pod in a/b/pod.yml"]
    assert "a/service.yaml" in pods.notes[0]
    assert [line.split(":")[0].strip() for line in pods.warnings[0].split("\n")[1:]] == [
        "a/patch.yaml",
        "a/chart/pod.yaml",
    ]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (POD + "  ]", [["."]], "b.yaml:6: not valid YAML"),
        (POD + "  initcontainers: []", [["."]], "b.yaml:6: .* did you mean initContainers"),
        (POD.replace("app: a", "app: a, app: b"), [["."]], "b.yaml:3: the key 'app' appears twice"),
        ("kind: Service", [["a.yaml"], ["b.yaml"]], "b.yaml holds no Pod"),
        ("", [["a.yaml", "absent.yaml"]], "cannot read absent.yaml"),
    ],
)
def test_a_good_file_hides_no_bad_one(given, text, flags, message):
    with pytest.raises(CannotTell, match=message):
        given({"a.yaml": POD, "b.yaml": text}, *flags)


def test_a_repeated_key_counts_only_where_it_leaves_a_pod_in_doubt(given):
    text = "kind: Service\nmetadata: {labels: {a: b, a: c}}\n---\n" + POD.replace("app: a", "app: a, app: a")
    assert given({"a.yaml": text})["the pod in a.yaml"]["metadata"] == PLAIN["metadata"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_standard_input_reads_like_a_file_even_if_it_is_named_twice(given, monkeypatch, encoding):
    text = f"# café\n---\n---\n{POD}---\n".replace("\n", "\r\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode(encoding))))
    assert dict(given({}, ["-"], ["-"])) == {"the pod in standard input": PLAIN | {"apiVersion": "v1"}}


def test_pods_that_differ_only_in_their_names_are_one(given):
    def stored(name, namespace):
        metadata = {"name": name, "namespace": namespace, "uid": name, "labels": {"pod-template-hash": name}}
        return merge_values(PLAIN, {"metadata": metadata, "spec": {"nodeName": name, "hostname": name}})

    workload = {"kind": "Deployment", "metadata": {"name": "web", "namespace": "shop"}, "spec": {"template": PLAIN}}
    items = [workload, stored("web-1", "shop"), stored("web-2", "shop"), stored("web-3", "bank")]
    pods = given({"all.json": json.dumps({"items": items, "kind": "List"})})
    assert list(pods) == ["Deployment shop/web (all.json:1)", "Pod bank/web-3 (all.json:1)"]
    assert pods.notes[0] == "--pod gave 4 pods, of which 2 differ."
    assert pods.admitted == {"Pod bank/web-3 (all.json:1)"}


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("  quantumLinks: [{nmae: a}]", "'spec.quantumLinks' is no field of a pod that we know. It is sent as it is"),
        ("  initContaners: []", "did you mean initContainers? It is sent as it is"),
        ("  hostname: a\n  hostnames: [a]", "did you mean hostname? It is sent as it is"),
    ],
)
def test_a_field_that_may_be_newer_is_named_and_kept(given, more, words):
    pods = given({"a.yaml": POD + more})
    assert pods["the pod in a.yaml"]["spec"] == yaml.safe_load(POD + more)["spec"]
    assert words in pods.warnings[0]


@pytest.mark.parametrize("limit", ["MAX_PODS", "MAX_POD_BYTES"])
def test_too_many_pods_are_refused_before_the_rest_is_read(given, monkeypatch, limit):
    monkeypatch.setattr(given_module, limit, 2)
    with pytest.raises(CannotTell, match="more than the limit"):
        given({"a.yaml": "".join(POD.replace("app:1", f"app:{n}") + "---\n" for n in range(3)) + "]"})


def chosen_of(additions, groups=None):
    choice = Choice(groups or {})
    for name, added in enumerate(additions):
        choice.add(str(name), PLAIN, diff_pods(PLAIN, merge_values(PLAIN, added)))
    return set(choice.chosen())


def volume(name):
    return {"spec": {"volumes": [{"name": name}]}}


def test_each_way_to_treat_a_pod_gets_one():
    additions = [*[volume("a")] * 20, {}, {}, volume("b"), {"spec": {"hostname": "a"}}]
    assert chosen_of(additions) == {"0", "20", "22", "23"}


def test_each_flag_gets_a_changed_pod():
    assert chosen_of([volume("a"), {}, volume("a"), {}], {"first": {"0", "1"}, "second": {"2", "3"}}) >= {"0", "2"}


def test_random_names_neither_have_all_swept_nor_crowd_out_another_field():
    chosen = chosen_of([*(volume(f"v{n}") for n in range(60)), {"spec": {"hostname": "a"}}])
    assert FEW < len(chosen) < 30
    assert "60" in chosen
