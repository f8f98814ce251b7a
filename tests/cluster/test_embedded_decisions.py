"""The node stand-in's pure parts."""

import base64
import json
import sys
from pathlib import Path

import pytest

from podconform.cluster.embedded.node import status
from podconform.cluster.embedded.node.container import ProbeState, local_port
from podconform.cluster.embedded.node.network import ready_endpoints
from podconform.cluster.embedded.node.projection import (
    Missing,
    Projection,
    expand,
    require_no_kubelet,
    write_atomically,
)
from podconform.cluster.embedded.node.sandbox import TextMap, adapt, only_its_sleep
from podconform.cluster.embedded.programs import NotRunnable, local_commands, reference_to, resolve
from podconform.common.errors import CannotTell
from podconform.target.model import Image

pytestmark = pytest.mark.linux("it tests the node stand-in")
TEXT_MAP = TextMap(
    {8080: 40001, 40001: 40002},
    {"/etc/tls": "/x/a", "/etc/tls/ca": "/x/b", "/x": "/x/c"},
    lambda *service: {("storage", "linstor", 3370): 40003}[service],
)


@pytest.mark.parametrize(
    ("text", "mapped"),
    [
        ("--listen=:8080", "--listen=127.0.0.1:40001"),
        ("0.0.0.0:8080", "127.0.0.1:40001"),
        ("[::]:8080", "127.0.0.1:40001"),
        ("urlPrefix: http://localhost:8080/filter", "urlPrefix: http://localhost:40001/filter"),
        ("http://127.0.0.1:8080", "http://127.0.0.1:40001"),
        ("--port=8080", "--port=40001"),
        ('{"port":8080,"listen":":8080"}', '{"port":40001,"listen":"127.0.0.1:40001"}'),
        (
            "http://linstor.storage.svc:3370,linstor.storage.svc.cluster.local:3370",
            "http://127.0.0.1:40003,127.0.0.1:40003",
        ),
        ("-cert=/etc/tls/tls.crt", "-cert=/x/a/tls.crt"),
        ("/etc/tls/ca/ca.crt:/etc/tls", "/x/b/ca.crt:/x/a"),
    ],
)
def test_maps_ports_paths_and_services_once(text, mapped):
    assert TEXT_MAP(text) == mapped


@pytest.mark.parametrize(
    "text",
    [":9090", "example.org:8080", "10.0.0.0:8080", "18080", "8080s", "1.8080", "a-8080", "/etc/tls2", "/a/etc/tls"],
)
def test_leaves_what_only_looks_alike(text):
    assert TEXT_MAP(text) == text


PROGRAMS = {
    "host:5000/app": {"serve": ["local"], "entrypoint": ["local", "main"]},
    "host:5000/app:other": {"serve": ["other"]},
    "kube-scheduler": {"kube-scheduler": ["real"]},
}


@pytest.mark.parametrize(
    ("container", "resolved"),
    [
        ({"image": "host:5000/app", "args": ["a"]}, (["local", "main"], ["a"])),
        ({"image": "host:5000/app:1@sha256:0", "command": ["/bin/serve", "a"], "args": ["b"]}, (["local"], ["a", "b"])),
        ({"image": "host:5000/app:other", "command": ["serve"]}, (["other"], [])),
        ({"image": "mirror.example/kube-scheduler:v1.34.3", "command": ["kube-scheduler"]}, (["real"], [])),
    ],
)
def test_finds_the_local_program(container, resolved):
    assert resolve(container, PROGRAMS) == resolved


@pytest.mark.parametrize("container", [{"image": "busybox"}, {"image": "host:5000/app", "command": ["sh"]}])
def test_runs_nothing_that_was_not_declared(container):
    with pytest.raises(NotRunnable, match=container["image"]):
        resolve(container, PROGRAMS)


def test_images_name_installed_programs_and_differ_by_them():
    present, absent = Image("app", programs={"a": ("python", "-V")}), Image("app", programs={"a": ("no-such-one",)})

    assert local_commands(present) == {"a": [sys.executable, "-V"]}
    assert reference_to(present) != reference_to(absent)
    with pytest.raises(CannotTell, match=r"'no-such-one'.* is not installed"):
        local_commands(absent)


SOURCES = {
    ("Secret", "s"): {"data": {"key": base64.b64encode(b"secret").decode()}},
    ("ConfigMap", "c"): {"data": {"a": "one", "b": "two"}},
}
POD = {"metadata": {"name": "p", "labels": {"x.io/y": "z"}}}
PROJECTION = Projection(POD, lambda *key: SOURCES.get(key), lambda _: "jwt")


def test_expands_as_the_kubelet_does():
    assert expand("$(A) $$(A) $(B) $A $$$(A)", {"A": "$(A)1"}) == "$(A)1 $(A) $(B) $A $$(A)1"


def test_environment_comes_from_every_source_in_order():
    container = {
        "envFrom": [{"prefix": "C_", "configMapRef": {"name": "c"}}, {"secretRef": {"name": "no", "optional": True}}],
        "env": [
            {"name": "C_b", "value": "$(C_a) $(LATER)"},
            {"name": "LATER", "valueFrom": {"secretKeyRef": {"name": "s", "key": "key"}}},
            {"name": "UNSET", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "no", "optional": True}}},
            {"name": "LABEL", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['x.io/y']"}}},
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ],
    }

    expected = {"C_a": "one", "C_b": "one $(LATER)", "LATER": "secret", "LABEL": "z", "IP": "127.0.0.1"}
    assert PROJECTION.environment(container) == expected


def test_a_projected_volume_rewrites_only_config_maps():
    sources = [
        {"secret": {"name": "s"}},
        {"configMap": {"name": "c", "items": [{"key": "a", "path": "deep/a"}]}},
        {"downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}},
        {"serviceAccountToken": {"path": "token"}},
    ]

    files = PROJECTION.files({"projected": {"sources": sources}}, str.upper)

    assert files == {"key": b"secret", "deep/a": b"ONE", "labels": b'x.io/y="z"', "token": b"jwt"}


@pytest.mark.parametrize("secret", [{"secretName": "no"}, {"secretName": "s", "items": [{"key": "no", "path": "p"}]}])
def test_a_missing_secret_or_key_is_waited_for_unless_optional(secret):
    assert PROJECTION.files({"secret": secret | {"optional": True}}, str) == {}
    with pytest.raises(Missing):
        PROJECTION.files({"secret": secret}, str)


@pytest.mark.parametrize("source", ["image", "hostPath", "persistentVolumeClaim"])
def test_a_mount_that_needs_a_kubelet_is_refused(source):
    with pytest.raises(NotRunnable, match="disk needs a kubelet"):
        require_no_kubelet({"spec": {"volumes": [{"name": "disk", source: {}}]}}, {"volumeMounts": [{"name": "disk"}]})


def test_an_update_swaps_the_data_link_and_drops_old_names(tmp_path):
    write_atomically(tmp_path, {"kept": b"1", "dropped": b"1"})
    before = (tmp_path / "..data").resolve()

    write_atomically(tmp_path, {"kept": b"2", "deep/new": b"2"})

    assert str((tmp_path / "kept").readlink()) == "..data/kept"
    assert (tmp_path / "kept").read_bytes() == (tmp_path / "deep/new").read_bytes() == b"2"
    assert not before.exists()
    assert not (tmp_path / "dropped").is_symlink()


def test_a_probe_is_eager_until_it_first_passes_and_then_keeps_its_thresholds():
    verdict = ProbeState(
        {"initialDelaySeconds": 3, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 2}, 0
    )
    assert verdict.due == 3
    history = []
    for success in False, True, False, True, False, False:
        verdict.record(success, 5)
        history.append((verdict.passing, int(verdict.due)))

    assert history == [(False, 5), (True, 15), (True, 15), (True, 15), (True, 15), (False, 15)]


def test_only_a_declared_port_is_probed():
    container = {"name": "c", "ports": [{"name": "health", "containerPort": 81}]}

    assert local_port({"httpGet": {"port": "health"}}, container, {81: 40001}) == 40001
    for probe in {"tcpSocket": {"port": 22}}, {"exec": {"command": ["true"]}}:
        with pytest.raises(NotRunnable):
            local_port(probe, container, {81: 40001})


@pytest.mark.parametrize(
    ("hook", "script"),
    [
        (["/bin/sleep", "5s"], "sleep 5s; exit 0"),
        (["bash", "-e", "-c", "exec sleep 0.5;\n"], "sleep 0.5; exit 0"),
        (["sh", "-c", "sleep 4 && x"], "sleep 4; exit 127"),
        (["sh", "-c", "sleep 4 & x"], "sleep 0; exit 127"),
        (["sh", "-c", "x; sleep 4"], "sleep 0; exit 127"),
        (["drain"], "sleep 0; exit 127"),
    ],
)
def test_without_namespaces_only_a_hook_s_opening_sleep_is_run(hook, script):
    assert only_its_sleep(hook)[-1] == script


def test_a_service_leads_only_to_its_own_ready_endpoints():
    service = {"metadata": {"name": "s"}, "spec": {"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81}]}}
    endpoints = [{"addresses": ["ready"], "conditions": {}}, {"addresses": ["not"], "conditions": {"ready": False}}]
    piece = {"ports": [{"name": "a", "port": 8080}, {"name": "b", "port": 8081}], "endpoints": endpoints}
    slices = [piece | {"metadata": {"labels": {"kubernetes.io/service-name": name}}} for name in ("s", "other")]

    assert ready_endpoints(service, slices, 80) == [("ready", 8080)]


def test_the_scheduler_gets_the_pods_own_kubeconfig_and_loopback(tmp_path):
    (tmp_path / "given.yaml").write_text("clientConnection: {qps: 7}")

    arguments = adapt(["--config", str(tmp_path / "given.yaml"), "--bind-address=::"], tmp_path, {}, tmp_path)

    flags = dict(argument.split("=") for argument in arguments if "=" in argument)
    assert (flags["--bind-address"], flags["--secure-port"]) == ("127.0.0.1", "0")
    assert json.loads(Path(flags["--config"]).read_text()) == {
        "clientConnection": {"qps": 7, "kubeconfig": str(tmp_path)}
    }


READY = status.State({"running": {}}, started=True, ready=True)
DONE, FAILED = (status.State({"terminated": {"exitCode": code}}) for code in (0, 1))
CRASHING = status.State(status.waiting("CrashLoopBackOff"), last=FAILED.current)


@pytest.mark.parametrize(
    ("init", "apps", "phase", "ready"),
    [
        (DONE, (READY, READY), "Running", "True"),
        (DONE, (READY, CRASHING), "Running", "False"),
        (DONE, (READY, status.State()), "Pending", "False"),
        (DONE, (DONE, DONE), "Succeeded", "False"),
        (DONE, (DONE, FAILED), "Failed", "False"),
        (FAILED, (status.State(), status.State()), "Failed", "False"),
    ],
)
def test_phase_and_readiness(init, apps, phase, ready):
    first, *others = ({"name": name, "image": "i"} for name in "iab")
    pod = {"spec": {"initContainers": [first], "containers": others}}

    result = status.pod_status(pod, dict(zip("iab", (init, *apps), strict=True)))

    assert result["phase"] == phase
    assert {"type": "Ready", "status": ready} in result["conditions"]
