"""Values files, --values and --set."""

import json
import os
import subprocess

import pytest

from podconform.common.errors import CannotTell
from podconform.common.redaction import redact
from podconform.reporting.identity import identify
from podconform.target.file import load_target
from podconform.target.overrides import Overrides
from podconform.tools.cache import tool

BASE = "name: mine\nextends: package:podconform_fixtures/targets/sidecar-injector/target.yaml\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(keys="", files=None, **flags):
        for name, text in {"target.yaml": BASE + keys, **(files or {})}.items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_target(tmp_path / "target.yaml", Overrides(**flags))

    return load


def test_each_source_of_values_wins_over_those_before_it(load):
    files = {
        "1.yaml": "{image: first, a: 1, b: 1, c: 1, d: 1, e: 1, f: 1}",
        "2.yaml": "# saved on Windows\r\nb: 2\r\nc: 2\r\n---\r\n".encode("utf-16"),
        "3.yaml": "{d: 4, e: 4}",
        "empty.yaml": "# nothing\n",
    }
    flags = {"values": ["3.yaml,empty.yaml"], "settings": ["e=5,f=5"], "text_settings": ["f=6"]}

    target = load("valuesFiles: [1.yaml, 2.yaml]\nvalues: {c: 3, d: 3}", files, **flags)

    assert target.chart.values == {"image": "first", "a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "f": "6"}


@pytest.mark.slow
def test_set_means_what_it_means_to_helm(tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: echo, version: 1.0.0}")
    (tmp_path / "templates/all.yaml").write_text("{{ toJson .Values }}")
    (tmp_path / "given.yaml").write_text("env: [{name: A, value: a}, {name: B}]")
    lines = [
        r"a.b=c,a.d=1,a.example\.com/e=x\,y,url=https://h/?q=1",
        "n1=007,n2=1.10,n3=-3,n4=0,n5=99999999999999999999,n6=+4,t=TRUE,f=false,y=yes,empty=,",
        r"list={x,2,true,a\,b},after=1,none={},grid[1][0]=g,pods[1].name=p",
        "env[0].value=changed",
    ]

    flags = [f"--values={tmp_path}/given.yaml", *(f"--set={line}" for line in lines), "--set-string=s=1,l={1,true}"]
    printed = subprocess.check_output([tool("helm"), "template", tmp_path, *flags], text=True)

    ours = Overrides([f"{tmp_path}/given.yaml"], lines, ["s=1,l={1,true}"]).laid_over({})
    assert ours == json.loads(printed.splitlines()[-1])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"settings": ["replicas"]}, "--set takes KEY=VALUE"),
        ({"settings": ["a=b,c"]}, "cannot read 'c'"),
        ({"settings": ["a={b"]}, "cannot read 'a'"),
        ({"settings": ["a[-1]=b"]}, "cannot read 'a\\[-1]'"),
        ({"settings": ["a[99999999]=b"]}, "past the limit"),
        ({"settings": ["image=${image.typo}"]}, "unknown placeholder"),
        ({"values": ["absent.yaml"]}, "cannot read absent.yaml"),
        ({"values": ["list.yaml"]}, "list.yaml:1: Helm values must be a map"),
        ({"values": ["pipe"]}, "must be a regular file"),
    ],
)
def test_bad_flags(load, tmp_path, flags, cause):
    os.mkfifo(tmp_path / "pipe")

    with pytest.raises(CannotTell, match=cause):
        load(files={"list.yaml": "[a]"}, **flags)


def test_null_reaches_helm_and_a_password_does_not_reach_a_report(load):
    assert load(settings=["image=null,db.password=overridden-hunter2"]).chart.values["image"] is None
    assert "hunter2" not in redact("Again: --set overridden-hunter2")


def test_other_values_make_another_target_for_the_gate(load):
    digests = [identify(load(settings=settings)).digest for settings in ([], ["a=1"], ["a=2"], ["a=1"])]

    assert len(set(digests)) == 3
