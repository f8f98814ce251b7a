import io

from rich.console import Console

from podconform.reporting.terminal import print_summary
from support.reports import check, report, report_saying, run


def summary(shown, **options):
    output = io.StringIO()
    print_summary(shown, Console(file=output, width=80, **options))
    return output.getvalue()


def test_failure_explains_itself_and_its_command_is_not_wrapped():
    again = (
        "podconform run --k8s 1.34 --provider kind --target some/long/path/target.yaml -k kept_on_mutated_pod --keep"
    )
    failed = check(outcome="failed", message="hook changed fields:\n  - spec.volumes[disk].image", again=again)

    assert summary(report(run(failed))).splitlines()[1:5] == [
        "FAILED image-volumes/kept [1.34, kind]",
        "  hook changed fields:",
        "    - spec.volumes[disk].image",
        f"  Again: {again}",
    ]


def test_six_versions_fit_in_80_columns():
    checks = [check(), check("linstor-scheduling/bound", "unsupported")]
    lines = summary(report(*(run(*checks, kubernetes=f"v1.{n}.0", provider="embedded") for n in range(29, 35))))

    rows = [line.split() for line in lines.splitlines()]
    assert max(map(len, lines.splitlines())) <= 80
    assert ["embedded", "1.29", "1.30", "1.31", "1.32", "1.33", "1.34"] in rows
    assert ["image-volumes", *["1/1"] * 6] in rows
    assert ["linstor-scheduling", *["n/a"] * 6] in rows


def test_gaps_are_shown_with_their_reasons():
    checks = [check(warnings=["slow"]), check("image-volumes/mounted", "not-run", "needs-kubelet")]
    broken = run(check(outcome="not-run", cause="setup-failed"), kubernetes="v1.33", error="no etcd")

    text = summary(report(run(*checks, simulated=["LINSTOR"]), broken))

    assert "ERROR [1.33, kind]\n  no etcd" in text
    assert "Warnings\n  image-volumes/kept: slow [1.34]" in text
    assert "Simulated\n  LINSTOR [1.34]" in text
    assert "image-volumes/mounted: needs a kubelet [1.34]" in text
    assert ["image-volumes", "0/2", "error"] in [line.split() for line in text.splitlines()]
    assert "example: incomplete (1 warned, 2 not run)" in text


def test_webhook_text_is_neither_markup_nor_escape_codes():
    text = summary(report_saying("[/bold] :smile: \x1b[2J\x9b\r\u202e"), force_terminal=True, color_system=None)

    assert r"[/bold] :smile: \x1b[2J\x9b\r\u202e" in text
    assert not set(text) & set("\x1b\x9b\r\u202e")
