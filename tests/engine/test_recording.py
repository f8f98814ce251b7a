"""What is recorded of a change: all that tells two webhooks apart, and nothing that is chance or secret."""

import base64
import itertools
import secrets
import time
import uuid
from dataclasses import asdict
from datetime import UTC, datetime

import pytest

from podconform.cli import main
from podconform.common import digests
from podconform.common.redaction import register_helm_values
from podconform.engine import recording
from podconform.review.client import CallFailed
from podconform_fixtures.webhooks.patches import denial
from support import canaries
from support.recordings import POD, adding, compared, editing, recorded

OTHER_KEY = "another key, which is long enough too"


@pytest.fixture(params=["one key", "two keys"])
def code_for(request, monkeypatch):
    """The exit code of `diff` for two webhooks."""

    def code_for(old, new):
        first = recorded(old)
        if request.param == "two keys":
            monkeypatch.setenv(digests.KEY_VARIABLE, OTHER_KEY)
        return compared(first, recorded(new, namespace="podconform-4e5f6a7b-12")).exit_code

    code_for.has_key = request.param == "one key"
    return code_for


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def shown(mutations):
    return {line.path.removeprefix("spec.containers[agent]."): line.after for line in mutations.pods[0].lines}


def numbered(count):
    return [POD | {"metadata": {"name": f"web-{number}"}} for number in range(count)]


@pytest.mark.parametrize(
    "webhook",
    [
        adding(args=lambda _: [f"--at={datetime.now(UTC).isoformat()}", f"--since={time.time_ns()}"]),
        adding(args=lambda _: [f"--id={uuid.uuid4()}"]),
        adding(name=lambda _: f"agent-{secrets.token_hex(4)}", args=["run"]),
        adding(args=lambda pod: [f"--peer=web.{pod['metadata']['namespace']}.svc"]),
    ],
)
def test_chance_is_no_difference(code_for, webhook):
    assert code_for(webhook, webhook) == 0


def test_base64_with_the_namespace_in_it_is_compared_and_never_shown(code_for):
    webhook = adding(args=lambda pod: [encoded(f"{pod['metadata']['namespace']}:Troubador-horse")])

    assert shown(recorded(webhook))["args"] == '["[redacted]"]'
    assert code_for(webhook, webhook) == (0 if code_for.has_key else 2)


def test_words_that_take_turns_are_not_random(code_for):
    old, new = itertools.cycle(["alpha", "bravo", "delta"]), itertools.cycle(["test", "stage", "wrong"])

    assert code_for(adding(args=lambda _: [f"{next(old)}.corp"]), adding(args=lambda _: [f"{next(new)}.corp"])) == 2


def test_a_credential_after_its_name_and_a_colon_is_hidden():
    lines = shown(recorded(adding(args=["-H", "X-Api-Key: zk81-qpw0-aa7b", "level: debug"])))

    assert lines["args"] == '["-H", "X-Api-Key: [redacted]", "level: debug"]'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (adding(args=["--user=1000680000"]), adding(args=["--user=1000690000"])),
        (adding(args=["--since=2024-01-02T03:04:05Z"]), adding(args=["--since=2024-01-03T03:04:05Z"])),
        (adding(image=f"agent:{int(time.time())}"), adding(image=f"agent:{int(time.time()) + 1}")),
        (adding(args=lambda _: [datetime.now(UTC).isoformat()]), adding(args=lambda _: [str(time.time_ns())])),
        (adding(args=lambda _: [f"dev{secrets.token_hex(8)}"]), adding(args=lambda _: [f"prx{secrets.token_hex(8)}"])),
        (adding(args=["a", "b"]), adding(args=["b", "a"])),
        (adding(args=lambda _: [f"left {uuid.uuid4()}"]), adding(args=lambda _: [f"right {uuid.uuid4()}"])),
        (adding(name=lambda _: f"proxy{secrets.token_hex(4)}"), adding(name=lambda _: f"agent{secrets.token_hex(4)}")),
        (adding(env=[{"name": "A"}, {"name": "B"}]), adding(env=[{"name": "B"}, {"name": "A"}])),
        (
            adding(),
            editing(lambda p: p["spec"]["containers"].insert(0, {"name": "agent", "image": "shop.example/agent:1"})),
        ),
        (adding(), adding(env=[{"name": "PASSWORD", "value": "1234"}])),
        (adding(), editing(lambda _: None)),
        (adding(), lambda request: denial(request, "no")),
    ],
)
def test_no_mask_hides_a_difference(code_for, old, new):
    assert code_for(old, new) == 1


@pytest.mark.parametrize(
    "holding", [lambda text: adding(args=["--db-pass", text]), lambda text: adding(args=["x " * 2000 + text])]
)
def test_hidden_values_are_compared_only_under_one_key(code_for, holding):
    assert code_for(holding("1234"), holding("1235")) == (1 if code_for.has_key else 2)


def test_an_equal_secret_is_the_same_only_under_one_key(code_for):
    webhook = adding(env=[{"name": "PASSWORD", "value": "1234"}])

    assert code_for(webhook, webhook) == (0 if code_for.has_key else 2)


@pytest.mark.parametrize(
    "values", [["east", "west"], ["1001", "1002", "1003"], ["aaaa bbbb cccc", "bbbb cccc aaaa", "cccc aaaa bbbb"]]
)
def test_a_choice_a_count_or_an_order_is_not_taken_for_a_random_name(code_for, values):
    turns = itertools.cycle(values)
    webhook = adding(args=lambda _: [next(turns)])

    assert code_for(webhook, webhook) == 2


def test_a_failed_call_is_never_the_same_and_ends_the_recording():
    def broken(_):
        raise CallFailed("HTTP 500")

    mutations = recorded(broken, numbered(25))

    found = compared(mutations, mutations)
    assert (found.exit_code, found.same, mutations.pods_left_out) == (2, 0, 5)


def test_what_the_webhook_wrote_is_shown():
    register_helm_values({"template": "args: [--logLevel=chatty, --zone=zqgiven]"})
    webhook = adding(args=["--logLevel=chatty", "--zone=zqgiven"], env=[{"name": "MODE", "value": "tproxy"}])

    assert shown(recorded(webhook, templates="- --logLevel={{ .Values.level | default `chatty` }}")) == {
        "args": '["--logLevel=chatty", "--zone=[redacted]"]',
        "env[MODE].value": '"tproxy"',
        "image": '"shop.example/agent:1"',
    }


def test_no_secret_and_no_text_of_the_user_is_recorded():
    def edit(pod):
        own, note = pod["spec"]["containers"][0], pod["metadata"]["annotations"].pop("example.com/note")
        copies = [*own["args"], f"x{note}x", encoded(note), own["env"][1]["value"]]
        pod["metadata"]["labels"] |= {"copy": note, note: "true"}
        pod["spec"]["volumes"].append({"name": "zqvariable", "secret": {"secretName": note}})
        own["env"][0]["value"] = own["env"][0]["value"].upper()
        own["command"] = [word[::-1] for word in own["command"]]
        args = [*copies, "--api-key=zq a", "-password", "zq b", "login --token=zqc", "zq0123456789abcdefghijk"]
        pod["spec"]["containers"].append({"name": "agent", "args": args, "env": [{"name": "DB_PASS", "value": "zq"}]})

    container = canaries.CONTAINER | {"env": [*canaries.CONTAINER["env"], {"name": "PIN_SECRET", "value": "7391"}]}
    mutations = recorded(editing(edit), [canaries.POD | {"spec": {"containers": [container]}}])

    text = repr([(line.path, line.before, line.after) for line in mutations.pods[0].lines]).lower()
    assert "--api-key=[redacted]" in text
    assert [word for word in ("zq", "qz", "7391", encoded("zqannotation").lower()) if word in text] == []


def test_without_the_key_nothing_tells_one_secret_from_another(monkeypatch):
    def record(secret, key):
        monkeypatch.setenv(digests.KEY_VARIABLE, key)
        env = [{"name": "PASSWORD", "value": secret}]
        pod = {"spec": {"containers": [POD["spec"]["containers"][0] | {"env": env}]}}
        found = asdict(recorded(adding(env=env), [pod]).pods[0])
        return {repr(value) for part in (found, *found.pop("lines")) for value in part.values()}

    first = record("1234", "k" * 32)
    keyless = first & record("1234", OTHER_KEY)

    assert keyless < first
    assert keyless <= record("9876", "k" * 32)


def test_a_users_key_is_private_and_lasts(monkeypatch, tmp_path):
    monkeypatch.delenv(digests.KEY_VARIABLE)
    monkeypatch.setattr(digests, "user_state_path", lambda name: tmp_path / name)

    assert digests.digest_key() == digests.digest_key()
    assert [file.stat().st_mode & 0o777 for file in (tmp_path / "podconform").iterdir()] == [0o600]


def test_a_short_key_is_refused(monkeypatch, capsys):
    monkeypatch.setenv(digests.KEY_VARIABLE, "short")

    assert main(["probe"]) == 2
    assert "PODCONFORM_DIFF_KEY needs 32 characters" in capsys.readouterr().err


def test_pods_are_paired_by_content():
    webhook, pods = adding(args=lambda pod: [pod["metadata"]["name"]]), numbered(3)

    assert compared(recorded(webhook, pods), recorded(webhook, pods[::-1])).exit_code == 0
    found = compared(recorded(webhook, pods[:2]), recorded(webhook, pods[1:]))
    assert (found.exit_code, found.same) == (2, 1)


def test_lines_that_were_left_out_are_compared_only_under_one_key(code_for, monkeypatch):
    monkeypatch.setattr(recording, "_MOST_BYTES", 10)

    assert recorded(adding()).pods[0].lines == []
    assert code_for(adding(), adding(args=["x"])) == (1 if code_for.has_key else 2)


def test_pods_that_were_left_out_are_never_the_same(monkeypatch):
    monkeypatch.setattr(recording, "_MOST_PODS", 2)
    mutations = recorded(adding(), numbered(3))

    found = compared(mutations, mutations)

    assert (found.exit_code, found.same, found.doubts[0]) == (2, 2, "OLD left out 1 of its pods.")
