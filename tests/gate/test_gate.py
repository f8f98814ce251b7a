import json
import os
from pathlib import Path

import pytest

from podconform.commands.gate import gate
from podconform.common.catalogue import Check
from podconform.common.errors import CannotTell
from podconform.common.versions import versions_of
from podconform.reporting import stored
from podconform.reporting.files import render_json, write_reports
from support.reports import check, report, run

KEPT, MOUNTED = check("image-volumes/kept"), check("image-volumes/mounted")


def mounted(outcome, cause=None):
    return check(MOUNTED.id, outcome, cause)


def document(*checks, **details):
    return json.loads(render_json(report(run(*(checks or (KEPT, MOUNTED)), **details))))


def minimal(*outcomes, kubernetes="v1.34.3", provider="kind"):
    checks = [{"id": f"a/{n}", "group": "a", "outcome": outcome} for n, outcome in enumerate(outcomes)]
    runs = [{"kubernetes": kubernetes, "provider": provider, "checks": checks}]
    return {"schema": 1, "verdict": "conformant", "runs": runs}


@pytest.fixture
def judge(tmp_path, capsys):
    def judge(*contents, require="1.34", allow_embedded=False, paths=(tmp_path,)):
        for number, content in enumerate(contents):
            (folder := tmp_path / "artifacts" / str(number)).mkdir(parents=True, exist_ok=True)
            raw = content if isinstance(content, bytes) else json.dumps(content).encode()
            (folder / "conformance.json").write_bytes(raw)
        return gate(list(paths), require, allow_embedded), capsys.readouterr().out

    return judge


GOOD, OTHER = document(), document(kubernetes="v1.33.7")
GOOD_TEXT = json.dumps(GOOD)
FAILING = document(KEPT, mounted("failed"))
EMBEDDED = document(KEPT, mounted("not-run", "needs-kubelet"), provider="embedded")
ADVICE = check("configuration/short-timeout", requirement="It SHOULD be short.")
ONLY_ADVICE = document(ADVICE, mounted("unsupported"))
BROKEN_SETUP = {"error": "no etcd\nits log", "checks": []}


def changed_run(base, **changes):
    return base | {"runs": [base["runs"][0] | changes]}


PASSES = {
    "complete": [GOOD, OTHER],
    "unsupported": [document(KEPT, mounted("unsupported"))],
    "only the fixed keys": [minimal("passed", "unsupported"), minimal("passed", kubernetes="v1.33.7")],
    "verdict is not read": [GOOD | {"verdict": "not-conformant"}],
    "keys of a later release": [changed_run(GOOD, new=1) | {"new": 1}],
    "existing cluster with nodes": [changed_run(GOOD, provider="existing", kubernetes="v1.34.1-eks-1a2b")],
    "a MUST that warned, beside advice": [document(ADVICE, check(requirement="MUST, and SHOULD.", warnings=["no"]))],
    "embedded beside kind": [EMBEDDED, GOOD],
    "set-up failed, then a complete run": [changed_run(GOOD, **BROKEN_SETUP), GOOD],
    "set-up failed on a version that is not required": [GOOD, changed_run(OTHER, **BROKEN_SETUP)],
    **{name: [(GOOD_TEXT + "\r\n").encode(name)] for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
}
FAILURES = {
    "failed": [FAILING],
    "whatever the verdict": [minimal("passed", "failed")],
    "a later pass does not undo it": [FAILING, GOOD],
    "on a version that is not required": [GOOD, changed_run(FAILING, kubernetes="v1.33.7")],
    "on embedded": [GOOD, changed_run(FAILING, provider="embedded")],
    "beside a cut-off report": [FAILING, b"{"],
    "after an unknown outcome": [minimal("skipped", "failed")],
}
REFUSALS = {
    "no report has a run on 1.34": [OTHER],
    "the file is empty": [GOOD, b" \n"],
    "cut off, or not JSON": [GOOD, GOOD_TEXT[:-1].encode()],
    "not JSON: 'utf-8' codec": [GOOD, b"\x1f\x8b\x08gzip"],
    "nested too deeply": [GOOD, b"[" * 200_000],
    "not a podconform report": [GOOD, [GOOD]],
    "it has no runs": [GOOD, GOOD | {"runs": []}],
    "unknown schema 2": [GOOD | {"schema": 2}],
    "unknown schema True": [GOOD | {"schema": True}],
    "unknown outcome 'Passed'": [minimal("passed", "Passed")],
    "'checks' must be a list": [changed_run(GOOD, checks="passed")],
    "'latest' is not a Kubernetes version": [GOOD, changed_run(GOOD, kubernetes="latest")],
    "'outcome' appears twice": [GOOD_TEXT.replace('"outcome"', '"outcome": "failed", "outcome"').encode()],
    "could not tell: image-volumes/mounted (inconclusive)": [document(KEPT, mounted("not-run", "inconclusive"))],
    "json: only SHOULDs passed": [ONLY_ADVICE],
    "only SHOULDs passed, so": [changed_run(ONLY_ADVICE, error="only SHOULDs passed, so")],  # as 0.1.0 wrote it
    "no requirement was shown": [changed_run(minimal(), checks=[{"id": ADVICE.id, "group": "a", "outcome": "passed"}])],
    "no check passed": [minimal("unsupported")],
    "[1.34, kind] in": [minimal()],
    "a/1 (no cause given)": [minimal("passed", "not-run")],
    "mounted (needs-kubelet)": [document(KEPT, mounted("not-run", "needs-kubelet"))],
    "mounted (interrupted)": [document(KEPT, mounted("not-run", "interrupted"))],
    "deselected: image-volumes/mounted": [GOOD, document(KEPT, mounted("not-run", "deselected"))],
    "cut short: no etcd": [changed_run(GOOD, error="no etcd")],
    "pass --allow-embedded": [changed_run(GOOD, provider="embedded")],
    "real nodes": [minimal("passed", provider="existing")],
    "missing: image-volumes/mounted": [changed_run(GOOD, checks=GOOD["runs"][0]["checks"][:1])],
    "checks are missing": [document(KEPT), OTHER],
    "different targets: example in": [GOOD, minimal("passed")],
    "different target digests": [GOOD, OTHER | {"target": GOOD["target"] | {"digest": "sha256:9"}}],
    "different commits": [GOOD, OTHER | {"target": GOOD["target"] | {"commit": "decade"}}],
    "different suite versions": [GOOD, OTHER | {"suite_version": "0.2.0"}],
}


@pytest.mark.parametrize("contents", PASSES.values(), ids=PASSES)
def test_passes(judge, contents):
    code, said = judge(*contents)

    assert code == 0, said
    assert said.endswith("Gate passed.\n")


@pytest.mark.parametrize("contents", FAILURES.values(), ids=FAILURES)
def test_any_failed_check_gives_1(judge, contents):
    code, said = judge(*contents)

    assert code == 1
    assert "\nFAILED  " in said


@pytest.mark.parametrize(("reason", "contents"), REFUSALS.items(), ids=REFUSALS)
def test_refusal_says_why(judge, reason, contents):
    code, said = judge(*contents)

    assert code == 2
    assert any(line.startswith("REFUSED") and reason in line for line in said.splitlines()), said


@pytest.mark.parametrize(
    ("cause", "code"), [("needs-kubelet", 0), ("provider", 2), ("deselected", 2), ("setup-failed", 2), (None, 2)]
)
def test_allow_embedded_excuses_only_checks_that_need_a_kubelet(judge, cause, code):
    assert judge(document(KEPT, mounted("not-run", cause), provider="embedded"), allow_embedded=True)[0] == code


@pytest.mark.parametrize(("needs", "code"), [(("kubelet",), 0), (("api-restart",), 2)])
def test_without_a_cause_the_suites_own_list_shows_what_needs_a_kubelet(judge, monkeypatch, needs, code):
    monkeypatch.setattr("podconform.reporting.gate.catalogue", lambda: [Check("a/1", "a", "", needs)])

    assert judge(minimal("passed", "not-run", provider="embedded"), allow_embedded=True)[0] == code
    assert judge(minimal("passed", "not-run"), allow_embedded=True)[0] == 2


def test_two_partial_runs_do_not_make_a_whole(judge):
    assert judge(minimal("passed", "not-run"), minimal("not-run", "passed"))[0] == 2


def test_without_require_every_version_held_is_required(judge):
    code, said = judge(GOOD, changed_run(OTHER, **BROKEN_SETUP), require=None)

    assert code == 2
    assert said.startswith("Required: 1.33, 1.34 (what the reports hold")


@pytest.mark.parametrize("provider", ["kind", "embedded"])
def test_require_all_follows_the_table_of_versions(judge, provider):
    options = {"require": "all", "allow_embedded": provider == "embedded"}
    documents = [document(kubernetes=f"v{version}.0", provider=provider) for version in versions_of(provider)]

    assert judge(*documents[1:], **options)[0] == 2
    assert judge(*documents, **options)[0] == 0


@pytest.mark.parametrize("require", ["", ",", "1.34,latest", "34"])
def test_a_bad_or_empty_require_is_an_error(judge, require):
    with pytest.raises(CannotTell, match="--require"):
        judge(GOOD, require=require)


def test_a_path_with_no_report_is_refused_beside_a_good_one(judge, tmp_path):
    (tmp_path / "empty").mkdir()

    code, said = judge(GOOD, paths=[tmp_path, tmp_path / "empty", tmp_path / "typo.json"])

    assert code == 2
    assert "empty: there is no conformance.json" in said
    assert "typo.json: cannot be read" in said
    assert judge(paths=[], require=None)[0] == 2


def test_links_are_followed_once_and_pipes_are_not_opened(judge, tmp_path, tmp_path_factory):
    write_reports(report(run(KEPT, mounted("failed"))), elsewhere := tmp_path_factory.mktemp("elsewhere"))
    (tmp_path / "link").symlink_to(elsewhere)
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "conformance.json")

    code, said = judge(GOOD, paths=[tmp_path, elsewhere / "conformance.json"])

    assert (code, said.count("FAILED")) == (1, 1)
    assert "not a regular file" in said


def test_a_huge_report_is_refused(judge, monkeypatch):
    monkeypatch.setattr(stored, "MAX_BYTES", len(GOOD_TEXT))

    assert judge(GOOD)[0] == 0
    code, said = judge(GOOD_TEXT.encode() + b" ")
    assert code == 2 and "larger than the limit" in said


def test_a_reports_text_cannot_pose_as_the_gates(judge):
    _, said = judge(minimal("passed", provider="\x1b[2J\nGate passed.\n[/bold]"))

    assert "\x1b" not in said
    assert "Gate passed." not in said.splitlines()


@pytest.mark.parametrize("command", ["probe", "audit"])
def test_reports_of_other_commands_are_left_out(judge, command):
    other = changed_run(FAILING, provider=command, kubernetes="") | {"target": {"name": "another"}}

    assert judge(other, require=None)[0] == 2
    code, said = judge(other, GOOD)
    assert code == 0
    assert f"the gate leaves out reports of `{command}`" in said


def test_a_run_of_only_advice_is_incomplete():
    assert ONLY_ADVICE["verdict"] == "incomplete"


def test_a_stored_schema_1_report_is_still_understood(judge):
    """Never regenerate this file: it stands for the reports that users have kept."""
    paths = [Path(__file__).with_name("schema-1.json")]

    assert judge(paths=paths, require="1.29,1.34", allow_embedded=True)[0] == 0
    assert judge(paths=paths, require="1.34")[0] == 0
    assert judge(paths=paths, require="1.29,1.34")[0] == 2
