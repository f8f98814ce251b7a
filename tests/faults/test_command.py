import pytest

from podconform_fixtures.faults import __main__ as command
from podconform_fixtures.faults.cases import Case

pytestmark = pytest.mark.slow


def test_prints_which_check_caught_the_fault(tmp_path, capsys):
    assert command.main(["namespace-from-object", f"--out={tmp_path}"]) == 0
    assert "  warned by probe/namespace\n" in capsys.readouterr().out


def test_a_miss_exits_with_1(tmp_path, capsys, monkeypatch):
    case = Case("elsewhere", "g", "summary", behaviour="wrong-uid", probe=True, fails={"probe/order": "order"})
    monkeypatch.setattr(command, "load_cases", lambda: [case])

    assert command.main(["elsewhere", f"--out={tmp_path}"]) == 1
    assert "MISSED by probe/order" in capsys.readouterr().out


def test_a_full_run_with_gaps_exits_with_1(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(command, "load_cases", list)

    assert command.main([f"--out={tmp_path}"]) == 1
    assert "no fault of the kind deadlock" in capsys.readouterr().out


def test_an_unknown_name_is_one_line(capsys):
    assert command.main(["typed-125"]) == 2
    assert capsys.readouterr().err == "faults: there is no fault or group 'typed-125'; did you mean typed-1-25?\n"


def test_an_outcome_that_differs_from_an_earlier_run_exits_with_1(tmp_path, capsys):
    earlier = tmp_path / "earlier"
    assert command.main(["wrong-uid", f"--out={earlier}"]) == 0
    again = ["wrong-uid", f"--out={tmp_path / 'later'}", f"--against={earlier}"]
    assert command.main(again) == 0

    report = earlier / "wrong-uid/conformance.json"
    report.write_text(report.read_text().replace('"failed"', '"passed"'))

    assert command.main(again) == 1
    assert "wrong-uid: probe/protocol was passed, and is failed" in capsys.readouterr().out
