"""`podconform diff`, on reports as they are written."""

import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from podconform.cli import main
from podconform.common.mutations import Answer, Line, Mutation, Mutations
from podconform.reporting.files import write_reports
from podconform_fixtures.webhooks.correct import INJECTOR_OWNS, list_replacer, sidecar_injector
from support.probed_webhooks import TRIGGER_POD, served
from support.reports import check, report, run

RELEASED = Path(__file__).parents[1] / "released/reports-cb08a69"


def setting(value, name="web", path="spec.schedulerName", pods=1):
    line = Line(path, "", value, f"digest of {value}")
    each = [Mutation(f"{name} {n}", str(n), str(n), "", Answer.ADMITTED, [line], 0, line.digest) for n in range(pods)]
    return Mutations("key", pods=each)


def ran(*checks, **details):
    return run(*checks or [check()], **{"mutations": setting("a")} | details)


@pytest.fixture
def diff(tmp_path, capsys):
    def diff(old, new, *flags):
        paths = []
        for name, side in ("old", old), ("new", new):
            if isinstance(side, list):
                write_reports(report(*side), tmp_path / name)
            paths.append(str(tmp_path / name if isinstance(side, list) else side))
        capsys.readouterr()
        return main(["diff", *paths, *flags]), "".join(capsys.readouterr())

    return diff


def test_two_webhooks_that_patch_in_other_ways_make_the_same_pod(diff, tmp_path):
    (tmp_path / "pod.json").write_text(json.dumps(TRIGGER_POD))
    for name, behaviour in ("a", sidecar_injector), ("b", list_replacer):
        with served(behaviour, tmp_path) as url:
            flags = [f"--ca={tmp_path}/ca.crt", f"--pod={tmp_path}/pod.json", *(f"--allow={p}" for p in INJECTOR_OWNS)]
            main(["probe", url, "--no-validate", f"--out={tmp_path / name}", *flags])

    code, text = diff(tmp_path / "a", tmp_path / "b/conformance.json")

    assert (code, text.splitlines()[-1]) == (0, "Same. Pods: 1 the same. Checks: none worse.")
    assert "registry.example/sidecar:1" in (tmp_path / "a/report.html").read_text()


def test_pods_with_one_difference_are_shown_once(diff):
    code, text = diff([ran(mutations=setting("a", pods=9))], [ran(mutations=setting("b", pods=9))])

    assert code == 1
    assert "  @@ web 0, web 1 and 7 more\n  - spec.schedulerName: a\n  + spec.schedulerName: b\n\nDifferent." in text


def test_a_difference_in_a_hidden_value_is_named(diff):
    old, new = setting("[redacted]"), setting("[redacted]")
    new.pods[0].lines = [Line("spec.schedulerName", "", "[redacted]", "another digest")]

    code, text = diff([ran(mutations=old)], [ran(mutations=new)])

    assert (code, "! spec.schedulerName differs in a hidden part" in text) == (1, True)


def test_a_long_value_is_shown_where_it_differs(diff):
    _, text = diff([ran(mutations=setting("x " * 500 + "old"))], [ran(mutations=setting("x " * 500 + "new"))])

    assert "x old\n" in text and "x new\n" in text


@pytest.mark.parametrize(
    ("was", "now", "code"),
    [
        (check(), check(outcome="failed"), 1),
        (check(), check(outcome="failed", waived="later"), 1),
        (check(), check(warnings=["slow"]), 1),
        (check(warnings=["slow"]), check(warnings=["slow\nand late"]), 1),
        (check(), check(outcome="unsupported"), 2),
        (check(outcome="unsupported"), check(outcome="failed"), 1),
        (check(), check(outcome="not-run", cause="inconclusive"), 2),
        (check(), check(outcome="not-run", cause="interrupted"), 2),
        (check("other/check"), check(outcome="failed"), 2),
        (check(outcome="failed"), check(), 0),
        (check(outcome="failed"), check(outcome="failed"), 0),
        (check(), check(outcome="not-run", cause="provider"), 0),
    ],
)
def test_outcomes(diff, was, now, code):
    assert diff([ran(was)], [ran(now)])[0] == code


def test_runs_are_paired_by_version_unless_one_report_has_only_one(diff):
    older, newer = ran(kubernetes="v1.33.0", mutations=setting("b")), ran()

    assert diff([older, newer], [newer, older])[0] == 0
    assert diff([older, newer], [newer])[0] == 2
    assert diff([newer], [ran(kubernetes="v1.36.0", provider="probe")])[0] == 0
    assert diff([newer], [ran(error="no cluster")])[0] == 2


def test_an_earlier_releases_report_is_compared_by_its_outcomes(diff):
    [earlier, *_] = json.loads((RELEASED / "conformance.json").read_text())["runs"]
    passed = next(each["id"] for each in earlier["checks"] if each["outcome"] == "passed")

    code, text = diff(RELEASED, [ran(check(passed, "failed"), kubernetes=earlier["kubernetes"])])

    assert code == 2
    assert f"{passed}: passed, now failed" in text and "records no pods" in text


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:200], "cut off"),
        (lambda text: text.replace('"lines":', '"rows":'), "'lines' is missing"),
        (lambda text: text.replace('"after": "a"', '"after": 1'), "'after' must be text"),
    ],
)
def test_a_damaged_report_gets_one_line(diff, tmp_path, damage, words):
    write_reports(report(ran()), tmp_path)
    file = tmp_path / "conformance.json"
    file.write_text(damage(file.read_text()))

    code, text = diff(file, file)

    assert (code, text.count("\n")) == (2, 1)
    assert words in text


def test_a_folder_must_hold_one_report(diff, tmp_path):
    assert "there is no conformance.json" in diff(tmp_path, tmp_path)[1]
    diff([ran()], [ran()])
    assert "holds several reports" in diff(tmp_path, tmp_path)[1]


def test_other_peoples_text_stays_text(diff, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    text = "x\n```\n# @someone <b>\x1b[2J\n::error::x ##[group]"
    old, new = [ran(check(text))], [ran(check(text, "failed"), mutations=setting(text, text, text))]

    markdown = diff(old, new, "--markdown")[1]

    outside = [token.content for token in MarkdownIt().parse(markdown) if token.type != "fence"]
    assert "someone" in markdown and "someone" not in "".join(outside)
    for printed in markdown, diff(old, new)[1]:
        assert "\x1b" not in printed and "##[" not in printed
        assert not any(line.lstrip().startswith("::") for line in printed.splitlines())


def test_many_differences_fit_in_a_comment(diff):
    old, new = setting("a", pods=400), setting("b", pods=400)
    for number, pod in enumerate(new.pods):
        pod.lines = [Line(f"spec.{number}", "", "long " * 300, str(number))]

    code, text = diff([ran(mutations=old)], [ran(mutations=new)], "--markdown")

    assert code == 1
    assert len(text) < 65_536
    assert "400 different" in text and "more lines, which are left out here" in text
