import io
import json
from dataclasses import replace
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest
from rich.console import Console

from podconform.commands.gate import gate
from podconform.plugin.recorder import unneeded
from podconform.reporting.files import clear_reports, render_json, write_reports
from podconform.reporting.terminal import print_summary
from podconform.reporting.verdict import exit_code, verdict
from support.reports import check, report, run

REASON = "Mended in <b>2.0</b>"
FAILED = check("a/failed", "failed", message="it broke", waived=REASON)
UNSURE = check("a/unsure", "not-run", "inconclusive", waived=REASON)
ADVICE = check("a/advice", requirement="It SHOULD be short.")
DESELECTED = check("a/other", "not-run", "deselected")


@pytest.mark.parametrize(
    ("checks", "said", "code", "gate_code"),
    [
        ([check(), FAILED, UNSURE], "conformant-with-waivers", 0, 0),
        ([check(), FAILED, check("a/b", "failed")], "not-conformant", 1, 1),
        ([check(), FAILED, check("a/b", "not-run", "inconclusive")], "incomplete", 2, 2),
        ([FAILED, UNSURE], "incomplete", 2, 2),
        ([FAILED, ADVICE], "incomplete", 2, 2),
        ([FAILED, DESELECTED], "incomplete", 0, 2),
    ],
)
def test_verdict_and_gate(checks, said, code, gate_code, tmp_path, capsys):
    write_reports(result := report(run(*checks)), tmp_path)

    assert (verdict(result), exit_code(result), gate([tmp_path], "1.34", False)) == (said, code, gate_code)
    assert (
        f"waived  a/failed [1.34, kind] in {tmp_path}/conformance.json: {REASON}\n        | it broke"
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(("waived", "code"), [(FAILED, 1), (UNSURE, 2)])
def test_a_waiver_ends_after_its_day_also_in_a_stored_report(waived, code, tmp_path, capsys):
    def judge(until):
        write_reports(report(run(check(), replace(waived, waived_until=until))), tmp_path)
        return gate([tmp_path], "1.34", False)

    assert (judge(str(datetime.now(UTC).date())), judge("soon"), judge("2020-01-31")) == (0, code, code)
    assert "its waiver expired on 2020-01-31" in capsys.readouterr().out
    assert '"waived"' not in (tmp_path / "conformance.json").read_text()  # which the gate of 0.1.0 would take


@pytest.mark.parametrize(
    ("entry", "code"),
    [
        ({"outcome": "failed", "waived": " "}, 1),
        ({"outcome": "failed", "waived": True}, 1),
        ({"outcome": "not-run", "cause": "setup-failed", "waived": "Later."}, 2),
    ],
)
def test_the_gate_takes_only_a_reason_and_only_for_a_check_that_ran(entry, code, tmp_path):
    document = json.loads(render_json(report(run(check(), check("a/b")))))
    document["runs"][0]["checks"][1] |= entry
    (tmp_path / "conformance.json").write_text(json.dumps(document))

    assert gate([tmp_path], "1.34", False) == code


def test_every_report_gives_the_reason_and_keeps_the_outcome_for_older_gates(tmp_path):
    write_reports(result := report(run(check(), FAILED, UNSURE)), tmp_path)
    print_summary(result, Console(file=(terminal := io.StringIO())))

    stored = json.loads((tmp_path / "conformance.json").read_text())["runs"][0]["checks"]
    assert [(c["outcome"], c.get("waived")) for c in stored] == [
        ("passed", None),
        ("failed", REASON),
        ("not-run", REASON),
    ]
    junit = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (junit.get("failures"), junit.get("errors")) == ("0", "0")
    assert junit.find(".//skipped").get("message") == f"waived (failed): {REASON}"
    assert "waived (failed): Mended in &lt;b&gt;2.0" in (tmp_path / "report.html").read_text()
    for text in terminal.getvalue(), (tmp_path / "summary.md").read_text():
        assert f"a/failed (failed): {REASON}" in text
        assert "  it broke" in text
        assert "FAILED" not in text
    clear_reports(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_waiver_is_unneeded_only_if_no_version_and_no_case_needs_it():
    results = [
        check("a/b"),
        check("a/failed"),
        FAILED,
        DESELECTED,
        check("a/expired", "failed"),
        check("a/c[1]"),
        check("a/c[2]", "failed", waived="x"),
    ]

    (warning,) = unneeded(["a/b", "a/failed", "a/other", "a/c", "a/expired"], results)

    assert warning.startswith("the waiver of a/b was not needed")
