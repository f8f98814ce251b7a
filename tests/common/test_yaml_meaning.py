"""Our reading and writing of YAML, against the real helm and kubectl."""

import base64
import json
import os

import pytest

from podconform.common import redaction
from podconform.common.documents import read_documents
from podconform.target.model import Chart
from podconform.tools.cache import tool
from podconform.tools.commands import run
from podconform.tools.helm import Helm, HelmError, objects_in

pytestmark = pytest.mark.slow

LISTED = """
y Y n N yes No on OFF oN tRUE ~ null nULL 1e3 1E+3 1e-3 1.5e3 1. .5 -.5 +.5e1 ._5 .1_0 1e 1e999 089 -089 0644 -0644
0o17 0O17 0X1F 0x1f -0x1F 0x 0xG 0b101 0B11 -0b1 0b2 1_000 1__0 1_ _1 0_8 1_0.5 +1 -0 00 0.0 1.10 1.2.3 12:30
190:20:30.15 2030-01-02 2030-01-02T03:04:05Z = 500m 1Gi inf NaN 0x1p2 0xFFFFFFFFFFFFFFFFF 1234567 0.1234567 1e21
"""
WORDS = LISTED.split()
KEYS = [word for word in WORDS if word not in ("~", "null")]
TEXT = "\n".join(
    [
        "data:",
        *(f"  value{index}: {word}" for index, word in enumerate(WORDS)),
        *(f"  key{index}:\n    {word}: x" for index, word in enumerate(KEYS)),
        "  quoted: ['y', \"089\", !!str 1e3, !!float 1, !!int '0X1F', {'on': 1, '<<': 2}]",
        "  one: &one {a: 1, b: 1}",
        "  two: &two {a: 2, c: 2}",
        "  merged: [{<<: *one, a: 0}, {a: 0, <<: *one}, {<<: [*one, *two]}]",
    ]
)


@pytest.fixture
def ours(tmp_path):
    (tmp_path / "values").write_text(TEXT)
    return read_documents(tmp_path / "values")[0].value["data"]


@pytest.fixture
def render(tmp_path, monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", set())
    chart = tmp_path / "chart"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: echo, version: 1.0.0}")

    def render(values, *flags, expression=".Values.data | toJson | b64enc"):
        (chart / "templates" / "echo.yaml").write_text(f"kind: Echo\napiVersion: v1\ndata: {{{{ {expression} }}}}")
        (echo,) = Helm(tmp_path / "no-cluster").template("echo", "default", Chart(chart, values), *flags)
        return json.loads(base64.b64decode(echo["data"]))

    return render


def spelt(data):
    """In Python, True equals 1."""
    return {key: json.dumps(value, sort_keys=True) for key, value in data.items()}


def test_we_read_what_helm_reads(ours, render, tmp_path):
    assert spelt(ours) == spelt(render({}, f"--values={tmp_path / 'values'}"))


def test_we_read_what_kubectl_reads(ours):
    manifest = "apiVersion: example.org/v1\nkind: Echo\nmetadata: {name: echo}\n" + TEXT
    command = [tool("kubectl"), f"--kubeconfig={os.devnull}", "label", "--local", "--filename=-", "a=b", "-ojson"]
    theirs = json.loads(run(command, stdin=manifest).stdout)["data"]
    assert spelt(ours) == spelt(theirs) == spelt(objects_in(manifest)[0]["data"])


def test_helm_reads_what_we_write(render):
    texts = [*WORDS, "<<", "a\x85b", "a \u2028 b", "\x7f\x1b\ufeff", "\U0001f600", "a\n---\nb ", "k " * 1000]
    data = {text: text for text in texts} | {"numbers": [1e-7, 1e21, 0.5, 420, True]}
    assert spelt(render({"data": data})) == spelt(data)


@pytest.mark.parametrize("password", ["hunter2hunter2", 'two  "words" <é>', "pw1"])
def test_helms_error_quotes_no_password(render, password):
    failure = 'fail (printf "bad %s, %q, %s for %s" .Values.dbPassword .Values.dbPassword (toJson .Values) .Values.db)'
    with pytest.raises(HelmError) as error:
        render({"dbPassword": password, "db": "default"}, expression=failure)
    assert 'bad [redacted], "[redacted]", {"db":"default","dbPassword":"[redacted]"} for default' in str(error.value)
