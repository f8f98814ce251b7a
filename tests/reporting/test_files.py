import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from podconform.common.errors import CannotTell
from podconform.reporting.checklist import write_all_reports
from podconform.reporting.files import clear_reports, render_junit, write_reports
from support.reports import check, report, report_saying, run

FILES = {"conformance.json", "junit.xml", "report.html", "summary.md"}


def junit_of(*runs):
    return ElementTree.fromstring(render_junit(report(*runs)).encode())


def test_json_has_the_fixed_keys_and_names_what_was_tested(tmp_path):
    write_reports(report(run(check(), tools={"helm": "3.19.0"}, simulated=["LINSTOR"])), tmp_path / "new" / "out")

    assert {path.name for path in (tmp_path / "new" / "out").iterdir()} == FILES
    document = json.loads((tmp_path / "new" / "out" / "conformance.json").read_text())
    assert document.items() >= {"schema": 1, "verdict": "conformant", "suite_version": "0.1.0"}.items()
    assert document["target"] == {"name": "example", "digest": "sha256:0123", "commit": "c0ffee"}
    [written] = document["runs"]
    assert written.items() >= {"kubernetes": "v1.34.3", "provider": "kind", "simulated": ["LINSTOR"]}.items()
    assert written["tools"] == {"helm": "3.19.0"}
    fixed = {"id": "image-volumes/kept", "group": "image-volumes", "outcome": "passed"}
    assert written["checks"][0].items() >= fixed.items()


def test_junit_has_one_case_per_check_and_version():
    root = junit_of(
        run(check("a/1"), check("a/2", "failed", message="lost\nmore", again="podconform run")),
        run(check("a/1", "unsupported"), check("a/2"), kubernetes="v1.33.7"),
        run(*(check(f"a/{n}", "not-run", "setup-failed") for n in (1, 2)), kubernetes="v1.32", error="no etcd"),
    )

    assert {case.get("name"): [child.tag for child in case] for case in root.iter("testcase")} == {
        "a/1 [1.34, kind]": [],
        "a/2 [1.34, kind]": ["failure"],
        "a/1 [1.33, kind]": ["skipped"],
        "a/2 [1.33, kind]": [],
        "a/1 [1.32, kind]": ["error"],
        "a/2 [1.32, kind]": ["error"],
    }
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["6", "1", "2", "1"]
    assert root.find(".//failure").text == "lost\nmore\nAgain: podconform run"
    assert root.find(".//error").get("message") == "no etcd"


@pytest.mark.parametrize("runs", [[], [run()], [run(check(), error="died")], [run(check(outcome="unsupported"))]])
def test_junit_of_a_run_that_cannot_tell_is_not_green(runs):
    assert junit_of(*runs).get("errors") == "1"


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=())))
@example("\x00\x1b[31m\ud800\uffff]]></failure>&\r")
def test_any_text_gives_valid_files(tmp_path_factory, text):
    out = tmp_path_factory.mktemp("out")

    write_reports(report_saying(text), out)

    assert ElementTree.parse(out / "junit.xml").getroot().get("failures") == "2"
    assert json.loads((out / "conformance.json").read_bytes())["verdict"] == "not-conformant"


def test_a_failed_write_leaves_no_half_file(tmp_path, monkeypatch):
    def fill_the_disk(path, text, **_):
        path.write_bytes(text[:10].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_the_disk)

    with pytest.raises(CannotTell, match="No space left"):
        write_reports(report(run(check())), tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_clearing_removes_only_our_files(tmp_path):
    write_all_reports(report(run(check())), tmp_path)
    allure = tmp_path / "allure-results"
    for name in ("mine.txt", "../notes.md"):
        (allure / name).touch()

    clear_reports(tmp_path)
    assert {path.name for path in tmp_path.rglob("*")} == {"notes.md", "allure-results", "mine.txt"}

    (allure / "mine.txt").unlink()
    write_all_reports(report(run(check())), tmp_path)
    clear_reports(tmp_path)
    assert not allure.exists()


def test_an_output_path_that_is_a_file_is_refused_and_kept(tmp_path):
    (tmp_path / "out").write_text("mine")

    with pytest.raises(CannotTell, match="not a folder"):
        clear_reports(tmp_path / "out")
    assert (tmp_path / "out").read_text() == "mine"
