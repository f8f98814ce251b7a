import base64
import io
import json
import textwrap

import pytest
import trustme
from rich.console import Console

from podconform.cli import main
from podconform.common import redaction
from podconform.common.redaction import MASK, redact, register_secret, register_values
from podconform.pods.changes import Change, Kind, Place, describe
from podconform.pods.files import read_pods
from podconform.reporting.files import write_reports
from podconform.reporting.terminal import print_summary, print_text
from support.reports import report_saying


def b64(text):
    return base64.b64encode(text.encode()).decode()


AUTHORITY = trustme.CA()
KEY = AUTHORITY.private_key_pem.bytes().decode()
KEY_LINE = KEY.splitlines()[2]
CERTIFICATE = AUTHORITY.cert_pem.bytes().decode()
JWT = ".".join(b64(part).rstrip("=") for part in ('{"alg":"RS256"}', '{"sub":"admin"}', "not a signature"))
WORD = "w0rd-that-opens-doors"

# The text, and a piece of it that must not get out.
LEAKS = {
    "key": (KEY, KEY_LINE),
    "indented key": (textwrap.indent(KEY, "    "), KEY_LINE),
    "key in JSON in JSON": (json.dumps(json.dumps(KEY)), KEY_LINE),
    "key in a bytes repr": (repr(KEY.encode()), KEY_LINE),
    "key behind log prefixes": (textwrap.indent(KEY, "12:00:01 [main] "), KEY_LINE),
    "key without its end": (KEY[:-40], KEY_LINE),
    "key without its start": (KEY[40:], KEY_LINE),
    "encoded key": (b64(KEY), b64(KEY)[100:140]),
    "encoded key after a certificate": (b64(CERTIFICATE + KEY), b64(CERTIFICATE + KEY)[-140:-100]),
    "encoded key, wrapped": (base64.encodebytes(KEY.encode()).decode(), b64(KEY)[80:140]),
    "encoded key after a prefix": ("key/x" + b64(KEY), b64(KEY)[100:140]),
    "key encoded twice": (b64(json.dumps({"data": b64(KEY)})), b64(json.dumps({"data": b64(KEY)}))[100:140]),
    "JWT": (f"refused {JWT}.", JWT.split(".")[1]),
    "encoded JWT": (b64(JWT), b64(JWT)[30:60]),
    "bearer": (f"{{'authorization': 'Bearer {WORD}'}}", WORD),
    "basic": (f"Authorization: Basic {b64(WORD)}", b64(WORD)),
    "kubeconfig token": (f"users:\n- user:\n    token: {WORD}\n", WORD),
    "kubeconfig key": (f"client-key-data: {WORD}", WORD),
    "kubeconfig in JSON in JSON": (json.dumps(json.dumps({"password": f'a "b" {WORD}'})), WORD),
    "password with a quote": (json.dumps({"password": f'a"{WORD}'}), WORD),
    "flag": (f"helm --kube-token={WORD}", WORD),
    "flag with a space": (f"kubectl --token {WORD} get pods", WORD),
    "variable": (f"LS_BEARER_TOKEN={WORD}", WORD),
    "URL": (f"https://admin:{WORD}@linstor.example/v1", WORD),
    "URL with a slash in its password": (f"amqp://u:1/{WORD}@mq/", WORD),
    "URL with an at sign in its password": (f"amqp://me@example.org:p@{WORD}@mq/", WORD),
    "second URL": (f"amqp://one:5672,amqp://u:{WORD}@two", WORD),
    "URL with a token as its user": (f"https://{WORD}@git.example/", WORD),
    "query": (f"https://hook.example/mutate?a=1&sig={WORD}", WORD),
    "query with no name": (f"https://hook.example/mutate?{WORD}", WORD),
    "query of a path": (f"POST /mutate?code={WORD}", WORD),
    "Go map": (f"map[dbPassword:{WORD}]", WORD),
    "camel case": (json.dumps({"apiKey": WORD}), WORD),
    "client secret": (json.dumps({"clientSecret": WORD}), WORD),
    "refused header": (repr(ValueError(f"Invalid header value {f'Bearer {WORD}'.encode()!r}")), WORD),
}


@pytest.fixture(autouse=True)
def no_registered_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", set())


@pytest.mark.parametrize(("text", "secret"), LEAKS.values(), ids=LEAKS)
def test_secret_is_masked(text, secret):
    assert secret in text
    masked = redact(f"before: {text} ; after")

    assert secret not in masked
    assert masked.startswith("before: ") and masked.endswith("; after")
    assert redact(masked) == masked


def test_registered_value_is_masked_in_every_form():
    register_secret('pa"ss word\n')
    register_secret("")

    assert redact('a pa"ss word b') == f"a {MASK} b"
    assert redact(json.dumps('pa"ss word')) == f'"{MASK}"'
    assert redact(b64('pa"ss word\n')) == MASK
    assert redact(b64('the setting was pa"ss word')) == MASK


@pytest.mark.parametrize(
    "text",
    [
        CERTIFICATE,
        f"caBundle: {b64(CERTIFICATE)}",
        '- spec.automountServiceAccountToken: false, "serviceAccountToken": {"path": "token"}',
        "tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token",
        "invalid bearer token",
        '{"automountServiceAccountToken":false} automountServiceAccountToken=true',
        "- dbPassword: Invalid type. Expected: string",
        'Post "https://hook.shop.svc:443/mutate?timeout=10s": EOF',
        "oci://registry.example:5000/chart@sha256:" + "ab12" * 16,
        "image: registry.example:5000/disk@sha256:" + "ab12" * 16,
    ],
)
def test_evidence_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "piece", ["A", "eyJ", "A" * 60 + "\n", "-----BEGIN PRIVATE KEY-----", "\\", 'token:"', "://a:", "a?a=", "?"]
)
def test_long_repeats_are_survived(piece):
    assert redact("PRIVATE KEY " + piece * (200_000 // len(piece)) + f"\n; {JWT}").endswith(MASK)


def test_a_password_that_is_a_word_spares_paths_and_ids():
    register_secret("volumes")
    kept = "spec.volumes[disk] image-volumes/kept /spec/volumes"
    assert redact(f"{kept}: wrong password volumes.") == f"{kept}: wrong password {MASK}."


def test_helm_values_are_masked_by_their_keys():
    secret = {"dbPassword": "value-1", "secrets": {"db": ["value-2"]}, "env": [{"name": "API_KEY", "value": "value-3"}]}
    plain = {"secretName": "plain-1", "secret": {"name": "plain-2"}, "key": "plain-3", "topologyKey": "plain-4"}
    register_values(secret | plain | {"auth": {"user": "plain-5"}})
    kept = "plain-1 plain-2 plain-3 plain-4 plain-5"
    assert redact(f"value-1 value-2 value-3 {kept}") == f"{MASK} {MASK} {MASK} {kept}"


@pytest.mark.parametrize("password", ["zq", "zq" * 200])
def test_a_diff_shows_no_part_of_a_credential(password):
    env = Place().field("env")
    values = {
        env: [{"value": password, "name": "DB_PASSWORD"}],
        env.item(0, "DB_PASS").field("value"): password,
        env.item(1, "QUEUE").field("value"): f"amqp://u:{password}@mq/",
        env.item(2, "DB_HOST").field("value"): "db.example",
    }
    text = "\n".join(describe([Change(place, Kind.ADDED, None, value) for place, value in values.items()]))
    assert "zq" not in text
    assert text.count(MASK) == 4 and "env[DB_HOST].value" in text


def test_a_credential_of_a_pod_file_is_masked_wherever_it_is_printed(tmp_path):
    (tmp_path / "pod").write_text(f"spec: {{containers: [{{name: a, env: [{{name: DB_PASSWORD, value: {WORD}}}]}}]}}")
    terminal = io.StringIO()

    (pod,) = read_pods(tmp_path / "pod")
    print_text(Console(file=terminal), f"denied: {WORD} is weak")

    assert pod["spec"]["containers"][0]["env"][0]["value"] == WORD
    assert terminal.getvalue() == f"denied: {MASK} is weak\n"


def read_pod_with(folder, container, annotations=None):
    pod = {"metadata": {"annotations": annotations or {}}, "spec": {"containers": [{"name": "a", **container}]}}
    (folder / "pod").write_text(json.dumps(pod))
    read_pods(folder / "pod")


@pytest.mark.parametrize(
    "container",
    [
        {"args": ["--db-password", WORD]},
        {"args": [f"--secret={WORD}"]},
        {"command": ["sh", "-c", f"DB_PASS='{WORD}' run"]},
        {"env": [{"name": "DATABASE", "value": f"u:{WORD}@tcp(db:3306)/shop"}]},
        {"env": [{"name": "DATABASE", "value": f"Server=db;Pwd={WORD};"}]},
        {"env": [{"name": "CONFIG", "value": json.dumps({"db": {"pass": WORD}})}]},
    ],
)
def test_a_credential_inside_a_containers_text_is_masked(tmp_path, container):
    read_pod_with(tmp_path, container)
    assert redact(WORD) == MASK


@pytest.mark.parametrize(
    "annotations",
    [{"example.com/api-token": WORD}, {"last-applied": json.dumps({"env": [{"name": "DB_PASS", "value": WORD}]})}],
)
def test_a_credential_in_an_annotation_is_masked(tmp_path, annotations):
    read_pod_with(tmp_path, {}, annotations)
    assert redact(WORD) == MASK


def test_what_only_points_to_a_credential_is_not_taken_for_one(tmp_path):
    args = ["--token-file", "token.txt", "--tls-key=/tls/key", "--use-token", "--verbose", "--password", "$(DB_PASS)"]
    read_pod_with(tmp_path, {"args": args, "image": "secret-sync:v1.2.3"}, {"secrets.example/inject": "enabled"})
    kept = "token.txt /tls/key --verbose $(DB_PASS) v1.2.3 enabled"
    assert redact(kept, only_credentials=True) == kept


def test_a_credential_among_a_charts_extra_arguments_is_masked():
    register_values({"extraArgs": [f"--db-pass={WORD}"]})
    assert redact(WORD) == MASK


@pytest.mark.parametrize("start", ["https://u:zq/zq", "https://u:zq#zq", "https://u:zq@zq", "u:zq"])
def test_a_refused_url_shows_no_part_of_its_password(start, capsys):
    assert main(["probe", f"{start}@127.0.0.1:1/mutate"]) == 2
    assert "zq" not in capsys.readouterr().err


@pytest.mark.parametrize("flags", [f"--sett dbPass={WORD}", f"--set dbPassword=a,{WORD}", f"--set secrets.db=a,{WORD}"])
def test_a_slip_in_a_setting_does_not_show_its_secret(tmp_path, flags, capsys):
    (tmp_path / "Chart.yaml").touch()

    assert main(["init", str(tmp_path), *flags.split()]) == 2
    error = capsys.readouterr().err
    assert MASK in error and WORD not in error


@pytest.mark.slow
def test_init_keeps_a_credential_out_of_the_draft(capsys):
    chart = "package:podconform_fixtures/targets/sidecar-injector/chart"

    assert main(["init", chart, "--set", f"db.password={WORD},db.port=5432"]) == 0
    draft, warning = capsys.readouterr()
    assert "values: {db: {password: fill-me-in, port: 5432}}" in draft
    assert "db.password looks like a credential" in warning and WORD not in draft + warning


def test_no_secret_reaches_any_report(tmp_path):
    register_secret("registered-value")
    leaky = report_saying(" ; ".join(["registered-value", *(text for text, _ in LEAKS.values())]))
    terminal = io.StringIO()

    write_reports(leaky, tmp_path)
    print_summary(leaky, Console(file=terminal, width=10_000))

    outputs = [terminal.getvalue(), *(path.read_text() for path in tmp_path.iterdir())]
    assert len(outputs) == 5
    for output in outputs:
        assert MASK in output
        assert [secret for _, secret in [*LEAKS.values(), ("", "registered-value")] if secret in output] == []
