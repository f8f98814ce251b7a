"""Canaries in innocently named places: no command prints or writes one, and a failure can still be read."""

import base64
import json
import shutil
import time
from types import SimpleNamespace

import pytest
import yaml

from podconform.cli import main
from podconform.common.errors import CannotTell
from podconform.common.manifests import read_objects
from podconform.common.redaction import MASK, redact, register_object, register_values
from podconform.deploy.sources import render
from podconform.deploy.subject import Registered
from podconform.pods.changes import Change, Kind, Place, describe
from podconform.target.file import load_target
from podconform.target.model import Chart
from podconform_fixtures.faults.cases import TARGETS
from podconform_fixtures.webhooks.patches import answer
from support import many_pods
from support.canaries import CONTAINER, POD, leaks, quoting
from support.command import podconform
from support.loopback import running, write_kubeconfig
from support.probed_webhooks import served

EXAMPLE = TARGETS / "sidecar-injector"


def with_variable(value):
    return {"spec": {"containers": [{"name": "till", "env": [{"name": "GREETING", "value": value}]}]}}


@pytest.mark.parametrize(
    "quoted",
    [str, json.dumps, repr, yaml.safe_dump, lambda text: base64.b64encode(f"{text:30}".encode()).decode()],
    ids=["plain", "JSON", "Python", "YAML", "base64"],
)
@pytest.mark.parametrize("value", ["zqswordfish", "user: app\nword: zq7Kp2\n", 'zq@<zq>"é#zq', "a=b;c=zq-1-zq-2"])
def test_free_text_is_masked_however_it_is_quoted(value, quoted):
    register_object(with_variable(value))
    shown = redact(f"got {quoted(value)} from till")
    assert MASK in shown and "zq" not in shown and shown.endswith("from till")


def test_a_part_is_masked_where_a_program_logs_only_that():
    register_object(with_variable("user: app\nword: zq7Kp2\ndb: u:my-secret-word@db"))
    assert redact(r"bad zq7Kp2, \nzq7Kp2, %20zq7Kp2, my-secret-word") == rf"bad {MASK}, \n{MASK}, %20{MASK}, {MASK}"


def test_text_in_another_alphabet_is_masked():
    register_object(with_variable("鍵のことば"))
    assert redact(f"鍵のことば {json.dumps('鍵のことば')}") == f'{MASK} "{MASK}"'


def test_a_long_word_is_masked_though_it_was_cut():
    register_object(with_variable("zq0123456789abcdefghijzq"))
    assert redact("'zq01234567...defghijzq'") == f"'{MASK}...{MASK}'"


def test_harmless_words_and_names_are_never_shredded():
    words = ["kube-system", "true", "IfNotPresent", "webhook", "8443", "30s", "till", "zqcorp.example/till", "--zqflag"]
    words += ["/etc/till/certs/tls.crt", "till.kube-system.svc:443"]
    container = {"name": "till", "image": "zqcorp.example/till:1", "args": words}
    register_object({"spec": {"containers": [container]}})
    register_values({"secrets": {"watched": ["kube-system", "default"]}, "tokenSource": "kube-system"})

    text = f"{' '.join(words)} default zqcorp.example/till:1"
    assert redact(text) == text


def test_a_webhook_keeps_its_name_though_a_setting_gave_it():
    register_object(with_variable('{"name": "till.zq.example"}'))
    assert redact("till.zq.example failed") == f"{MASK} failed"
    registered = [{"metadata": {"name": "till"}, "webhooks": [{"name": "till.zq.example"}]}]

    Registered(SimpleNamespace(list=lambda _: registered)).webhook_hooks()

    assert redact("till.zq.example failed") == "till.zq.example failed"


def test_many_values_do_not_slow_each_line():
    register_object({"data": {str(number): f"word zq{number}x" for number in range(2_000)}})
    started = time.process_time()
    assert {redact(f"{'word ' * 100}zq{number}x")[-15:] for number in range(300)} == {f"word {MASK}"}
    assert time.process_time() - started < 2


def test_a_diff_shows_structure_and_the_suites_own_values():
    ours = {"name": "A", "value": "sample"}
    container = {"args": ["--zone=zqeast", "zqwest"], "env": [ours]}
    containers = Place().field("spec").field("containers")
    changes = [
        Change(containers.item(0, "a"), Kind.REMOVED, container, None),
        Change(containers.item(1, "b").field("image"), Kind.CHANGED, "shop.example/b:1", "other.example/b:1"),
        Change(containers.item(1, "b").field("args").item(0, None), Kind.REMOVED, "zqnorth", None),
    ]
    text = "\n".join(describe(changes))
    assert "zq" not in text
    assert all(part in text for part in (f"--zone={MASK}", json.dumps(ours), "other.example/b:1", "[b].args[0]"))


@pytest.mark.parametrize(("before", "shown"), [("-Dagent", '"-Dagent -DAGENT"'), ("zqmine", f'"{MASK}"')])
def test_a_changed_text_is_shown_unless_it_began_as_the_users(before, shown):
    register_object(with_variable("zqmine"))
    change = Change(Place().field("args").item(0, None), Kind.CHANGED, before, f"{before} {before.upper()}")
    assert describe([change])[1].endswith(shown)


def test_inline_pods_and_manifests_are_known_once_read(tmp_path):
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "shop"}, "data": {"a": "zqconfig"}}
    secret = config | {"kind": "Secret", "data": {"a": base64.b64encode(b"zqdecoded").decode()}}
    custom = config | {"apiVersion": "example.com/v1", "data": {}, "spec": {"a": "zqcustom"}}
    (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all([config, secret, custom]))
    target = {"name": "a", "extends": str(EXAMPLE / "target.yaml"), "pods": {"mutated": [with_variable("zqinline")]}}
    (tmp_path / "target.yaml").write_text(json.dumps(target))

    load_target(tmp_path / "target.yaml")
    assert len(list(read_objects(tmp_path / "objects.yaml"))) == 3

    assert redact("shop zqconfig zqdecoded zqcustom zqinline") == "shop" + f" {MASK}" * 4


@pytest.mark.slow
def test_helms_error_quotes_no_value_of_the_chart_or_the_user(tmp_path):
    chart = shutil.copytree(EXAMPLE / "chart", tmp_path / "chart")
    (chart / "values.yaml").write_text((chart / "values.yaml").read_text() + "motto: zqdefault\n")
    (chart / "templates/z.yaml").write_text('{{ fail (printf "bad %s and %s" .Values.motto .Values.license) }}')

    with pytest.raises(CannotTell) as error:
        render(Chart(chart, {"license": "zqgiven"}))

    assert f"bad {MASK} and {MASK}" in str(error.value) and "sidecar-injector/templates/z.yaml" in str(error.value)


@pytest.mark.parametrize("flags", ["--sett license=zqgiven", "--set license=a,zqgiven"])
def test_a_slip_in_a_setting_shows_no_value(tmp_path, flags, capsys):
    (tmp_path / "Chart.yaml").touch()
    assert main(["init", str(tmp_path), *flags.split()]) == 2
    assert "zq" not in capsys.readouterr().err


def drops_the_container(request):
    return answer(request, [{"op": "replace", "path": "/spec/containers/0", "value": {"name": "b", "image": "b"}}])


@pytest.mark.parametrize(("behaviour", "said"), [(drops_the_container, "containers[till]"), (quoting, "GREETING")])
def test_probe(tmp_path, behaviour, said):
    (tmp_path / "pod.json").write_text(json.dumps(POD))
    with served(behaviour, tmp_path) as url:
        done = podconform("probe", url, "--ca=ca.crt", "--pod=pod.json", "--out=out", cwd=tmp_path)

    assert (done.returncode, said in done.stdout) == (1, True), done.stdout + done.stderr
    assert leaks(done.stdout + done.stderr, tmp_path / "out") == []


def test_audit_of_running_pods(tmp_path, monkeypatch, capsys):
    spec = many_pods._SPEC
    monkeypatch.setitem(spec, "initContainers", [CONTAINER | {"name": "proxy"}])
    with running(many_pods.ManyPods(1, damaged={0})) as port:
        kubeconfig = write_kubeconfig(tmp_path, f"http://127.0.0.1:{port}")
        code = main(["audit", "--running", f"--kubeconfig={kubeconfig}", f"--out={tmp_path / 'out'}"])

    printed = "".join(capsys.readouterr())
    assert (code, "spec.initContainers[proxy].env[GREETING]" in printed) == (1, True)
    assert leaks(printed, tmp_path / "out") == []


@pytest.mark.cluster
def test_run(tmp_path):
    """The webhook logs its arguments and each review, and changes what it does not own."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "target")
    with (folder / "chart/values.yaml").open("a") as values:
        values.write("motto: zqdefault\n")
    deployment = folder / "chart/templates/deployment.yaml"
    env = "\n          env: [{name: A, value: {{ .Values.motto }}}, {name: B, value: {{ .Values.license }}}]"
    deployment.write_text(deployment.read_text().replace("\n          image:", f"{env}\n          image:"))
    (folder / "logs.py").write_text(
        "import json, os, runpy, sys\n"
        "loads = json.loads\n"
        "json.loads = lambda text: print('saw', os.environ['A'], os.environ['B'], text, flush=True) or loads(text)\n"
        "runpy.run_path(sys.argv.pop(1), run_name='__main__')\n"
    )
    trigger = {"metadata": POD["metadata"], "spec": {"initContainers": [CONTAINER]}}
    target = {
        "name": "logs",
        "extends": "target.yaml",
        "images": {"injector": {"programs": {"entrypoint": ["python", "./logs.py", "./injector.py"]}}},
        "values": {"replicas": 1},
        "pods": {"mutated": [trigger]},
        "checks": ["test_mine.py"],
    }
    (folder / "logs.yaml").write_text(json.dumps(target))
    (folder / "test_mine.py").write_text(
        "def test_fails(admission, examples):\n"
        '    """It MUST fail."""\n'
        "    assert not admission.mutate(examples.pod('plain'))[0].stored\n"
    )
    flags = "--provider=embedded", "--target=logs.yaml", "--set=license=zqgiven", "--out=out", "-k=fails and mine"

    done = podconform("run", *flags, cwd=folder)

    assert done.returncode == 1, done.stdout + done.stderr
    report = (folder / "out/conformance.json").read_text()
    assert f"saw {MASK} {MASK}" in report and "GREETING" in report and CONTAINER["image"] in report
    assert leaks(done.stdout + done.stderr, folder / "out") == []
