"""The release gate: one decision from several reports, in which a report's own verdict can only close it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from podconform.common.catalogue import catalogue
from podconform.common.errors import CannotTell, NotRunCause
from podconform.common.text import abridged
from podconform.common.versions import VERSIONS, minor_of
from podconform.reporting.report import CheckResult, Outcome, Report, Run, TargetIdentity
from podconform.reporting.verdict import (
    ONLY_ADVICE,
    Verdict,
    doubt_of,
    only_advice_passed,
    tally,
    totals_of,
    unexplained_failures,
    verdict,
)


@dataclass
class StoredReport:
    """As much as could be read of one file. Keys that it lacks stay empty."""

    source: str
    runs: list[Run] = field(default_factory=list)
    target: TargetIdentity = field(default_factory=lambda: TargetIdentity("", ""))
    suite_version: str = ""
    check_ids: list[str] = field(default_factory=list)
    defects: list[str] = field(default_factory=list)
    command: str = "run"  # that wrote it. A report of `probe` or `audit` can close the gate, and never open it
    verdict: str = ""
    time: str = ""


@dataclass
class Decision:
    required: list[str]
    accepted: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # runs that do not count, and that nothing depends on
    failures: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    waived: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    judged: list[str] = field(default_factory=list)  # what each report is of
    checks: list[CheckResult] = field(default_factory=list)  # of the runs that count
    strict: bool = False

    @property
    def exit_code(self) -> int:
        if self.failures or (self.strict and self.warnings):
            return 1
        return 2 if self.refusals else 0


_PASSES = (Verdict.CONFORMANT, Verdict.CONFORMANT_WITH_WAIVERS)
_IDENTITY: dict[str, Callable[[StoredReport], str]] = {
    "targets": lambda report: report.target.name,
    "target digests": lambda report: report.target.digest,
    "commits": lambda report: report.target.commit,
    "suite versions": lambda report: report.suite_version,
}


def required_versions(wanted: str) -> list[str]:
    """The minors that a `--require` value names. They need not be in our table: reports outlive it."""
    minors: set[int] = set()
    for word in wanted.replace(",", " ").split() or [wanted]:
        if word == "all":
            minors.update(version.minor for version in VERSIONS)
        elif (minor := minor_of(word)) is None:
            raise CannotTell(f"--require takes Kubernetes versions such as 1.33,1.34, or all; not {word!r}")
        else:
            minors.add(minor)
    return [f"1.{minor}" for minor in sorted(minors)]


def decide(
    reports: Sequence[StoredReport],
    required: Sequence[str] | None,
    allow_embedded: bool,
    wanted: TargetIdentity | None = None,
    strict: bool = False,
) -> Decision:
    """Without `required`, every minor that the reports hold is required. An empty part of `wanted` may be anything."""
    of_run = [report for report in reports if report.command == "run" and report.runs]
    runs = [(report.source, run) for report in of_run for run in report.runs]
    decision = Decision(sorted({run.version for _, run in runs}) if required is None else list(required), strict=strict)
    # What might hide a failure stops the release, whether or not its version is required.
    for report in reports:
        _add_findings(decision, report)
    decision.refusals += [*_disagreements(of_run), *_omissions(of_run)]
    decision.refusals += [mismatch for report in of_run if wanted and (mismatch := _mismatch(report, wanted))]
    if not decision.required and not decision.refusals:
        decision.refusals.append("there is no run to judge")

    judged = [(run, f"[{run.label}] in {source}", _shortfall(run, allow_embedded)) for source, run in runs]
    covered = {run.version for run, _, shortfall in judged if not shortfall}
    for run, where, shortfall in judged:
        if not shortfall or run.version not in covered:
            decision.checks += run.checks
        if not shortfall:
            decision.accepted.append(f"{where}: {_summary(run)}")
        elif not tally(run.checks)[Outcome.FAILED]:
            needed = run.version in decision.required and run.version not in covered
            blocks = needed or any(check.deselected for check in run.checks)
            (decision.refusals if blocks else decision.ignored).append(f"{where}: {shortfall}")
    held = {run.version for _, run in runs}
    decision.refusals += [f"no report has a run on {version}" for version in decision.required if version not in held]
    return decision


def _add_findings(decision: Decision, report: StoredReport) -> None:
    decision.refusals += report.defects
    if not report.runs:
        return
    decision.judged.append(f"{report.source}: {report.target}, at {report.time or 'an unknown time'}")
    for run in report.runs:
        where = f"[{run.label}] in {report.source}"
        decision.warnings += [f"{where}: {warning}" for warning in run.all_warnings]
        for check in run.checks:
            if check.waived:
                until = f" (until {check.waived_until})" if check.waived_until else ""
                decision.waived.append(f"{check.id} {where}: {check.waived}{until}\n{check.message}".rstrip())
            elif check.fails_the_run:
                decision.failures.append(f"{check.id} {where}{_expiry(check)}")
        if report.command != "run" and (doubt := doubt_of(run)):
            decision.refusals.append(f"{where}: {doubt}")
        elif report.command != "run" and not tally(run.checks)[Outcome.FAILED]:
            decision.ignored.append(f"{where}: a report of `{report.command}` stands for no version")

    # A later release may have grounds for its verdict that this one cannot read.
    shown = verdict(Report(report.target, report.suite_version, report.runs))
    if report.verdict == Verdict.NOT_CONFORMANT != shown:
        decision.failures.append(f"{report.source}: its own verdict is {report.verdict}")
    elif shown in _PASSES and report.verdict not in ("", *_PASSES):
        decision.refusals.append(f"{report.source}: its own verdict is {report.verdict}")


def _expiry(check: CheckResult) -> str:
    return f"; its waiver expired on {check.waived_until}" if check.waived_until else ""


def _mismatch(report: StoredReport, wanted: TargetIdentity) -> str:
    found = report.target
    if wanted.name not in ("", found.name) and wanted.digest != found.digest:  # redaction may have masked the name
        return f"{report.source} is of {found.name or 'an unnamed target'}, not {wanted.name}; see --target"
    if not found.commit.startswith(wanted.commit):
        return f"{report.source} is of {found}, not of commit {wanted.commit[:12]}; run it again, or see --commit"
    if wanted.digest not in ("", found.digest):
        advice = "run it again, or give the gate the run's --target, --values, --set and --checks"
        return f"{report.source} is of other files or values than {wanted.name} has now; {advice}"
    return ""


def _shortfall(run: Run, allow_embedded: bool) -> str:
    """Why the run cannot stand for its version; empty when it can."""
    counts = tally(run.checks)
    if counts[Outcome.FAILED]:
        return "a check failed"
    if run.error:
        return "set-up failed or was cut short: " + run.error.strip().partition("\n")[0]
    if deselected := [check.id for check in run.checks if check.deselected]:
        return f"checks were deselected: {abridged(deselected)}"
    if run.provider == "embedded" and not allow_embedded:
        return "an embedded run has no real nodes; use the kind provider, or pass --allow-embedded"
    if run.provider not in ("kind", "embedded") and not (run.provider == "existing" and run.real_nodes):
        return "nothing shows that it ran on real nodes"
    if missed := [check for check in run.checks if check.outcome == Outcome.NOT_RUN and not _excused(run, check)]:
        named = [f"{check.id} ({check.cause or 'no cause given'}{_expiry(check)})" for check in missed]
        return f"checks {'could not tell' if all(c.inconclusive for c in missed) else 'did not run'}: {abridged(named)}"
    if doubt := unexplained_failures(run) or (ONLY_ADVICE if only_advice_passed(run) else ""):
        return doubt
    return "" if counts[Outcome.PASSED] else "no check passed"


def _excused(run: Run, check: CheckResult) -> bool:
    if check.waived:
        return True
    if run.provider != "embedded":
        return False
    if check.cause is None:  # a report with only the fixed keys
        return any(known.id == check.id and "kubelet" in known.needs for known in catalogue())
    return check.cause == NotRunCause.NEEDS_KUBELET


def _summary(run: Run) -> str:
    return totals_of(run.checks).replace("not run", "not run (no kubelet)")


def _disagreements(reports: Sequence[StoredReport]) -> Iterator[str]:
    for what, value_of in _IDENTITY.items():
        sources = {value_of(report): report.source for report in reports}
        if len(sources) > 1:
            named = [f"{value or 'none'} in {source}" for value, source in sources.items()]
            yield f"the reports are of different {what}: {abridged(named)}"


def _omissions(reports: Sequence[StoredReport]) -> Iterator[str]:
    """The suite lists every check in every run. A report with only the fixed keys makes no such promise."""
    ours = [report for report in reports if report.suite_version or report.check_ids]
    expected = {check.id for report in ours for run in report.runs for check in run.checks}
    expected.update(*(report.check_ids for report in ours))
    for report in ours:
        for run in report.runs:
            never_started = run.error and not run.checks
            if not never_started and (missing := expected - {check.id for check in run.checks}):
                yield f"[{run.label}] in {report.source}: checks are missing: {abridged(sorted(missing))}"
