"""`run --checks`, as a user runs it. The checks ask for no fixture of ours, so no cluster starts."""

import json

import pytest

from podconform.cli import main
from podconform.common.catalogue import check_id
from podconform.reporting.identity import identify
from podconform.target.file import load_target
from support.command import podconform

TARGET = "name: mine\nextends: package:podconform_fixtures/targets/sidecar-injector/target.yaml\nchecks: [checks]\n"
CHECKS = '''
import pytest, threading
from helpers import LIMIT
from podconform import ApiError, Feature, precondition, requires

@pytest.mark.parametrize("size", [1, 5], ids=["small", "a/b-c"])
def test_within_limit(size, own_fixture):
    """A size MUST be within the limit."""
    assert size <= LIMIT == own_fixture, "too large"

class TestPodLabels:
    def test_kept(self): pass

@requires(Feature.LINSTOR_SCHEDULING)
def test_unclaimed(): pass
def test_advice(findings): findings.warn("slow")
def test_fail(): pytest.fail("no")
def test_subtest(subtests):
    with subtests.test():
        assert False
@pytest.mark.xfail
def test_known_bug(): assert False

@pytest.mark.xfail
def test_xpass(): pass
@pytest.mark.skip
def test_skip_mark(): pass
def test_skip(): pytest.skip()
def test_xfail(): pytest.xfail()
def test_bug(): {}["key"]
def test_api_error(): raise ApiError(500, "etcd is slow")
def test_exit(): raise SystemExit(0)
def test_returns_false(): return False
async def test_async(): pass
def test_thread():
    (thread := threading.Thread(target=pytest.fail)).start()
    thread.join()
def test_precondition():
    with precondition():
        assert False
'''
INCONCLUSIVE = "xpass skip-mark skip xfail bug api-error exit returns-false async thread precondition"
OUTCOMES = {
    "within-limit[small]": "passed",
    "within-limit[a/b-c]": "failed",
    "pod-labels-kept": "passed",
    "unclaimed": "unsupported",
    "advice": "passed",
    **dict.fromkeys(["fail", "subtest", "known-bug"], "failed"),
    **dict.fromkeys(INCONCLUSIVE.split(), "inconclusive"),
}
PASSING = "def test_one(): pass\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def run(folder, *arguments):
    return podconform("run", "--provider=embedded", *arguments, cwd=folder, timeout=170)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--k8s=1.33,1.34", "--jobs=2"]], ids=["one process", "xdist"])
def test_own_checks_count_in_the_verdict_the_reports_and_the_gate(tmp_path, flags, capsys):
    write(tmp_path, {
        "target.yaml": TARGET,
        "conftest.py": "raise SystemExit('the project has other tests')",
        "checks/conftest.py": "import pytest\n@pytest.fixture\ndef own_fixture(): return 3",
        "checks/helpers.py": "LIMIT = 3",
        "checks/test_house_rules.py": CHECKS,
        "more/test_upgrade.py": "def test_house_rules(): pass\ndef test_left_out(): pass",
    })  # fmt: skip

    done = run(tmp_path, "--target=target.yaml", "--checks=more/test_upgrade.py", "-k", "house-rules", *flags)

    assert done.returncode == 1, done.stdout + done.stderr
    for entry in json.loads((tmp_path / "reports/conformance.json").read_text())["runs"]:
        checks = {check["id"]: check for check in entry["checks"]}
        found = {name: check["cause"] or check["outcome"] for name, check in checks.items()}
        own = {name.partition("/")[2]: found[name] for name in found if name.startswith("house-rules/")}
        assert (own, entry["error"]) == (OUTCOMES, "")
        assert (found["upgrade/house-rules"], found["upgrade/left-out"]) == ("passed", "deselected")
        assert checks["house-rules/within-limit[small]"]["requirement"] == "A size MUST be within the limit."
        assert "--checks more/test_upgrade.py" in checks["house-rules/fail"]["again"]
    assert "warned house-rules/advice" in done.stdout
    assert done.stdout.count("Upstream support for Kubernetes") == 1
    assert "Inconclusive\n  house-rules/xpass" in done.stdout
    for name in ("junit.xml", "report.html", "summary.md"):
        text = (tmp_path / "reports" / name).read_text()
        assert all(words in text for words in ("too large", "inconclusive", "etcd is slow")), name
    assert main(["gate", str(tmp_path / "reports"), "--allow-embedded"]) == 1
    assert "FAILED  house-rules/within-limit[a/b-c]" in capsys.readouterr().out


BROKEN = {
    "import": ({"test_a.py": "import absent"}, "cannot load test_a.py: ModuleNotFoundError: No module named 'absent'"),
    "skipped file": ({"test_a.py": "import pytest\npytest.importorskip('absent')"}, "could not import 'absent'"),
    "our id": ({"test_upgrade.py": "def test_uninstall(): pass"}, "two checks have the id upgrade/uninstall"),
    "no function": ({"test_a.py": "def check_one(): pass"}, "test_a.py holds no function named test_*"),
    "unittest": ({"test_a.py": "import unittest\nclass A(unittest.TestCase):\n def test_a(s): pass"}, "unittest"),
    "conftest": ({"conftest.py": "import absent"}, "No module named 'absent'"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("files", "cause"), BROKEN.values(), ids=BROKEN)
def test_checks_that_cannot_be_loaded_end_the_run_with_one_line(tmp_path, files, cause):
    write(tmp_path / "checks", files | {"test_mine.py": PASSING})

    done = run(tmp_path, "--checks=checks", "-k", "mine/one")

    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    [line] = done.stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize(("path", "cause"), [("absent", "cannot find the checks"), (".", "holds no checks")])
def test_a_path_with_no_checks_is_refused(tmp_path, monkeypatch, capsys, path, cause):
    write(tmp_path, {"venv/pyvenv.cfg": "", "venv/test_theirs.py": PASSING, "mine.py": PASSING})
    monkeypatch.chdir(tmp_path)

    assert main(["run", "--provider=embedded", "--checks", path]) == 2
    assert cause in capsys.readouterr().err


def test_the_digest_covers_the_checks_and_their_helpers_but_not_reports(tmp_path):
    def digest_after(files):
        write(tmp_path, files)
        return identify(load_target(tmp_path / "target.yaml")).digest

    first = digest_after({"target.yaml": TARGET, "checks/test_a.py": PASSING})

    assert digest_after({"checks/reports/conformance.json": "{}"}) == first
    assert len({first, digest_after({"checks/test_a.py": ""}), digest_after({"checks/conftest.py": ""})}) == 3


def test_classes_become_part_of_the_name(tmp_path):
    assert check_id(tmp_path / "test_my_rules.py", "test_kept", ["TestTLSPorts", "Test"]) == "my-rules/tls-ports-kept"
