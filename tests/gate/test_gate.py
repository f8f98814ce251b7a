import json
import os
import subprocess
from dataclasses import asdict
from pathlib import Path

import pytest

from podconform.cli import main
from podconform.commands.gate import gate
from podconform.common.catalogue import Check
from podconform.common.errors import CannotTell
from podconform.common.mutators import Mutator
from podconform.common.redaction import register_secret
from podconform.common.versions import VERSIONS
from podconform.reporting import stored
from podconform.reporting.files import render_json, write_reports
from podconform.reporting.identity import identify
from podconform.reporting.report import TargetIdentity
from podconform.target.file import load_target
from podconform.target.overrides import Overrides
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
    "by its own verdict alone": [GOOD | {"verdict": "not-conformant"}],
    "a failed probe": [GOOD, changed_run(FAILING, provider="probe", kubernetes="")],
    "a failed audit": [GOOD, changed_run(FAILING, provider="audit")],
    "a later pass does not undo it": [FAILING, GOOD],
    "on a version that is not required": [GOOD, changed_run(FAILING, kubernetes="v1.33.7")],
    "on embedded": [GOOD, changed_run(FAILING, provider="embedded")],
    "beside a cut-off report": [FAILING, b"{"],
    "after an unknown outcome": [minimal("skipped", "failed")],
}
REFUSALS = {
    "no report has a run on 1.34": [OTHER],
    "its own verdict is incomplete": [GOOD | {"verdict": "incomplete"}],
    "1 of 2 checks could not tell": [GOOD, document(KEPT, mounted("not-run", "inconclusive"), provider="probe")],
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
    assert said.splitlines()[-1] in ("Gate passed.", "Gate passed (1 warned).")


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
    documents = [document(kubernetes=f"v{version}.0", provider=provider) for version in VERSIONS]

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
def test_a_pass_of_another_command_stands_for_no_version(judge, command):
    other = changed_run(GOOD, provider=command, kubernetes="") | {"target": {"name": "another"}}

    assert judge(other, require=None)[0] == 2
    code, said = judge(other, GOOD)
    assert code == 0
    assert f"a report of `{command}` stands for no version" in said


TARGET = "name: example\nextends: package:podconform_fixtures/targets/sidecar-injector/target.yaml\n"


def commit():
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm.", "--allow-empty"], check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(content, *flags):
        Path("conformance.json").write_text(json.dumps(content))
        return main(["gate", ".", *flags]), "".join(capsys.readouterr())

    return command


def test_the_reports_must_be_of_head_or_of_the_named_commit(command, monkeypatch):
    built = GOOD | {"target": GOOD["target"] | {"commit": (first := commit())}}

    code, said = command(built)
    assert (code, f"conformance.json: example, commit {first[:12]}, at {GOOD['time']}" in said) == (0, True)
    assert command(minimal("passed"))[0] == 2
    second = commit()
    code, said = command(built)
    assert (code, f"not of commit {second[:12]}" in said) == (2, True)
    named = [first[:7].upper(), "HEAD~1", second, "", "c", "no-such-tag"]
    assert [command(built, "--commit", name)[0] for name in named] == [0, 0, 2, 2, 2, 2]
    monkeypatch.setenv("PATH", "")
    assert "git cannot tell which commit" in command(built)[1]


def test_a_commit_that_is_also_a_helm_value_is_still_known(tmp_path):
    built = report(run(KEPT))
    built.target = TargetIdentity("also-a-value", "sha256:0123", "5eed" * 10)
    for value in built.target.name, built.target.commit:  # as with --set image.tag=$SHA
        register_secret(value)
    write_reports(built, tmp_path)

    assert gate([tmp_path], "1.34", False, built.target) == 0


def test_the_reports_must_be_of_the_target_file_as_it_is_now(command):
    Path("Dockerfile").touch()  # so the reports lie in a build context
    (target := Path("target.yaml")).write_text(TARGET + "images: {mine: {build: {context: .}}}\n")
    plain, other_values = (
        GOOD | {"target": asdict(identify(load_target(target, Overrides(settings=each))))} for each in ([], ["a=1"])
    )

    assert (command(plain)[0], command(other_values, "--set=a=1")[0]) == (0, 0)
    assert "is of other files or values" in command(other_values)[1]
    code, said = command(plain, "--target=package:podconform_fixtures/targets/dead-webhook.yaml")
    assert (code, "is of example, not dead-webhook" in said) == (2, True)
    target.write_text(target.read_text() + "owns: [/spec]\n")
    assert command(plain)[0] == 2


@pytest.mark.parametrize("first", ["1.33", "all", ""])
def test_a_second_require_does_not_replace_the_first(command, first):
    assert command(GOOD, "--require", first, "--require", "1.34")[0] == 2


def test_warnings_are_named_and_counted_and_strict_fails_on_them(command):
    warned = document(KEPT, check("a/b", warnings=["slow"]), mounted("not-run", "needs-kubelet"), provider="embedded")

    code, said = command(warned, "--allow-embedded")

    assert (code, said.splitlines()[-1]) == (0, "Gate passed (1 warned, 1 not run).")
    assert "warned  [1.34, embedded] in conformance.json: a/b: slow" in said
    assert command(warned, "--allow-embedded", "--strict")[0] == 1
    assert command(document(warnings=["an unknown value"]), "--strict")[0] == 1
    assert command(GOOD, "--strict")[0] == 0


def test_a_run_of_only_advice_is_incomplete():
    assert ONLY_ADVICE["verdict"] == "incomplete"


def test_a_stored_schema_1_report_is_still_understood(judge):
    """Never regenerate this file: it stands for the reports that users have kept."""
    paths = [Path(__file__).with_name("schema-1.json")]

    assert judge(paths=paths, require="1.29,1.34", allow_embedded=True)[0] == 0
    assert judge(paths=paths, require="1.34")[0] == 0
    assert judge(paths=paths, require="1.29,1.34")[0] == 2


def test_a_failed_call_in_the_ledger_closes_the_gate(judge):
    assert judge(document(mutators=[Mutator("it", answered=9)]))[0] == 0

    code, out = judge(document(mutators=[Mutator("it", answered=9, failed=1)]) | {"verdict": "conformant"})

    assert (code, "calls failed outside any check: 1 to it" in out) == (2, True), out
