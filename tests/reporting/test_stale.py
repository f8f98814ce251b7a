"""However a run ends, the last run's pass is gone from its folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from podconform.cli import main
from podconform.common.errors import CannotTell
from podconform.reporting.checklist import write_all_reports
from podconform.reporting.files import write_reports
from support.reports import check, report, run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def left(tmp_path, monkeypatch):
    """Puts a pass in `reports` and in `mine`, and tells which still have any file."""
    monkeypatch.chdir(tmp_path)
    for name in ("reports", "mine"):
        write_reports(report(run(check())), tmp_path / name)
    return lambda: [name for name in ("reports", "mine") if any((tmp_path / name).iterdir())]


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("run --out mine --k8 1.34", ["reports"]),
        ("run --jobs 0 --out=mine", ["reports"]),
        ("run --out mine --out reports", []),
        ("run --ou mine", ["reports"]),
        ("run --output=mine", ["reports"]),
        ("run -o mine", ["reports"]),
        ("rnu --out mine", ["reports"]),
        ("run --out mine --target absent.yaml", ["reports"]),
        ("run --provider minikube", ["mine"]),
        ("run --out", ["mine"]),
        ("run \u2014out mine", ["reports"]),
        ("run --target absent.yaml --out=", ["mine"]),
        ("probe --out mine", ["reports"]),
        ("audit --out mine", ["reports"]),
        ("probe", ["reports", "mine"]),
        ("gate reports --out mine", ["reports", "mine"]),
    ],
)
def test_a_wrong_command_line(left, line, kept):
    assert main(line.split()) == 2
    assert left() == kept


def test_a_flag_and_its_folder_quoted_as_one_word(left):
    assert main(["run", "--out mine"]) == 2
    assert left() == ["reports"]


@pytest.mark.parametrize("line", ["run --target absent.yaml --out", "probe x --out", "audit --out", "gate"])
def test_an_unset_variable_does_not_name_the_working_folder(left, line, capsys):
    assert main([*line.split(), ""]) == 2
    assert "the path is empty" in capsys.readouterr().err


def test_other_tools_files_stay(tmp_path):
    names = ["junit.xml", "summary.md", "report.html", "allure-results/categories.json"]
    names += ["allure-results/environment.properties", "allure-results/my-attachment.png"]
    names += ["conformance.json", "allure-results/0a-attachment.txt", "allure-results/0b-result.json"]
    names += ["allure-results/0c-container.json"]
    theirs = {"name": "a/b", "uuid": "0b", "children": ["0b"], "attachments": [{"source": "0a-attachment.txt"}]}
    write_all_reports(report(run(check())), tmp_path)
    for name in names:
        (tmp_path / name).write_text(json.dumps(theirs))

    assert main(["run", "--out", str(tmp_path), "--typo"]) == 2
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*")} == set(names)


@pytest.mark.parametrize("name", ["conformance.json", "junit.xml", "report.html", "summary.md"])
def test_another_tools_file_is_never_replaced(left, tmp_path, name, capsys):
    (theirs := tmp_path / "mine" / name).write_text("theirs")

    for line in "run --target=absent.yaml", "probe x", "audit --kubeconfig=absent":
        assert main([*line.split(), "--out=mine"]) == 2
        assert f"did not write mine/{name}" in capsys.readouterr().err
    assert list(theirs.parent.iterdir()) == [theirs]
    with pytest.raises(CannotTell, match="did not write"):  # as when it appears during a run
        write_reports(report(run(check())), theirs.parent)
    assert theirs.read_text() == "theirs"


@pytest.mark.slow
def test_a_run_that_is_killed(left, tmp_path):
    (tmp_path / "test_mine.py").write_text("import os\ndef test_a(): pass\ndef test_b(): os.kill(os.getpid(), 9)")
    flags = ["--provider=embedded", "--checks=test_mine.py", "-kmine"]

    assert subprocess.run([sys.executable, "-m", "podconform", "run", *flags], capture_output=True).returncode == -9
    assert not (tmp_path / "reports/conformance.json").exists()


@pytest.mark.slow
def test_plain_pytest_with_a_wrong_flag(left, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # a worker of a run clears nothing
    command = [sys.executable, "-m", "pytest", ROOT / "e2e", "--out=mine", "--typo"]

    assert "--typo" in subprocess.run(command, capture_output=True, text=True).stderr
    assert left() == ["reports"]


@pytest.mark.slow
@pytest.mark.parametrize("python", [sys.executable, "no-such-python"], ids=["python", "no python"])
def test_make_with_a_failed_install(left, tmp_path, python):
    shutil.copy(ROOT / "Makefile", tmp_path)  # with no lock file beside it
    (tmp_path / "e2e").symlink_to(ROOT / "e2e")
    environment = {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}

    (tmp_path / "reports/conformance.json").write_text("another tool's")

    for out in "mine", "reports":
        command = ["make", "e2e", f"OUT={out}", f"PYTHON={Path(python).name}"]
        assert subprocess.run(command, env=environment, capture_output=True).returncode

    assert [path.parent.name for path in tmp_path.glob("*/conformance.json")] == ["reports"]
