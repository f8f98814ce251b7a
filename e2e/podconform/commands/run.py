"""`podconform run`: pytest on the packaged checks, whatever pytest settings the working folder has."""

import io
import os
import signal
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from datetime import date
from pathlib import Path
from typing import Self

import psutil
import pytest
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from podconform.cluster.embedded.provider import EmbeddedCluster, pods_get_namespaces
from podconform.cluster.kind.engine import clusters_at_once, find_engine
from podconform.common.catalogue import CHECKS_FOLDER, FOLDERS, catalogue, select
from podconform.common.errors import CannotTell, NotRunCause
from podconform.common.versions import support_notice
from podconform.common.waiting import set_timeout_scale
from podconform.plugin.options import RUN_OPTIONS, dest_of
from podconform.plugin.plan import Plan, make_plan
from podconform.plugin.workers import count_planes
from podconform.reporting.checklist import final_code
from podconform.reporting.files import clear_reports
from podconform.reporting.github import annotate_report
from podconform.reporting.report import CheckResult, Report
from podconform.reporting.stored import LastFailed
from podconform.reporting.terminal import print_summary, print_text
from podconform.reporting.verdict import exit_code
from podconform.target.own_checks import check_files

_STYLES = {
    "passed": "green",
    "warned": "yellow",
    "failed": "bold red",
    "inconclusive": "bold yellow",
    "waived": "yellow",
}

_GIB = 2**30
_CONTROL_PLANE_MEMORY = 1.5 * _GIB


class Display:
    """A pytest plugin. With no terminal it prints the lines alone."""

    def __init__(self, console: Console, verbose: bool = False) -> None:
        self.report: Report | None = None
        self.selected: int | None = None
        self.has_checked = False
        self._last_progress = ""
        self._console, self._verbose = console, verbose
        columns = SpinnerColumn(), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()
        self._bar = Progress(
            *columns,
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_interactive,
        )
        self._task = self._bar.add_task("collecting checks", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def pytest_podconform_selected(self, count: int) -> None:
        self.selected = count
        self._bar.update(self._task, total=count)

    def pytest_podconform_progress(self, version: str, message: str) -> None:
        line = f"[{version}] {message}"
        if line != self._last_progress:  # lanes start together, and say the same
            print_text(self._console, line, "cyan")
        self._last_progress = line
        self._bar.update(self._task, description=line[:50])

    def pytest_podconform_checked(self, version: str, result: CheckResult) -> None:
        self._bar.update(self._task, advance=1, description="checking")
        line, style = f"[{version}] {result.shown_as} {result.id}", _STYLES.get(result.shown_as)
        self.has_checked |= bool(style)
        if self._verbose and result.cause != NotRunCause.SETUP_FAILED:
            print_text(self._console, f"{line} ({result.seconds:.1f} s)", style or "dim")
            for text in filter(None, _details(result)):
                print_text(self._console, text.rstrip(), indent=4)
        elif style:  # the summary gives the reasons for the others, once each
            print_text(self._console, line, style)

    def pytest_podconform_finished(self, report: Report) -> None:
        self.report = report


def _details(result: CheckResult) -> list[str]:
    evidence = [f"--- {title} ---\n{text}" for title, text in result.evidence.items()] if result.waivable else []
    return [result.requirement, result.message, *result.warnings, *result.notes, *evidence]


def run(options: Namespace) -> int:
    last: LastFailed | None = getattr(options, "last", None)
    if not (last and last.ids):
        clear_reports(Path(options.out))
    set_timeout_scale(options.timeout_scale)
    if last and last.ids and options.k8s is None and not options.cluster_kubeconfig:
        options.k8s = ",".join(last.versions)
    plan = make_plan(options)
    if last and not last.ids:
        print_text(Console(), "No check failed in the last run, so all are run.")
    elif last and last.target != plan.target.name:
        raise CannotTell(
            f"the last run in {options.out} was of {last.target}, not {plan.target.name}; give its --target"
        )
    elif last and not plan.target.checks and (own := set(last.ids) - {check.id for check in catalogue()}):
        raise CannotTell(f"{min(own)} failed in the last run, and is not a check of the suite; give its --checks")
    options.provider = plan.provider.provider  # chosen once, for every worker
    code = run_checks(options, plan)
    print_text(Console(), f"Reports are in {options.out}")
    return code


def run_checks(options: Namespace, plan: Plan, plugins: Sequence[object] = (), more: Sequence[str] = ()) -> int:
    """`more` are arguments for pytest."""
    for variable in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(variable, None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI job cleans up as Ctrl-C does

    select(options.k or "", [])  # a bad expression is refused before any worker starts
    console = Console()
    console.file = console.file  # held on to, as pytest's own output is put aside below
    arguments = [*more, *_pytest_arguments(options, plan)]
    pytest_output = io.StringIO()
    display = Display(console, verbose=getattr(options, "verbose", False))
    with display, redirect_stdout(pytest_output), redirect_stderr(pytest_output):
        pytest.main(arguments, plugins=[display, *plugins])
    complaints = [line for line in pytest_output.getvalue().splitlines() if line.startswith("ERROR: ")]
    errors = {run.error for run in display.report.runs} if display.report else set()
    if display.report is None or (complaints and not display.has_checked and not any(errors)):
        raise CannotTell((complaints or [pytest_output.getvalue().strip()])[0].removeprefix("ERROR: "))
    if display.selected == 0 and not any(errors):
        among = " of those that failed last" if getattr(options, "last", None) else ""
        raise CannotTell(
            f"no check{among} {f'matches -k {options.k!r}' if options.k else 'exists'}; see `podconform list`"
        )
    annotate_report(display.report, console)
    if len(errors) == 1 and all(errors) and exit_code(display.report) == 2 and not display.has_checked:
        # Nothing ran anywhere, for one reason. A table would only hide it.
        has_evidence = options.out and any(result.evidence for result in display.report.results)
        cause, *lines = errors.pop().rstrip().split("\n")
        lines += dict.fromkeys(f"Warning: {warning}" for run in display.report.runs for warning in run.warnings)
        if has_evidence and lines:
            lines.append(f"More is in {options.out}/report.html")
        elif has_evidence:
            cause += f" (more in {options.out}/report.html)"
        raise CannotTell(cause, explanation=lines)
    if notice := support_notice(plan.versions, date.today()):
        print_text(console, notice, "yellow")
    print_summary(display.report, console)
    return final_code(display.report, getattr(options, "strict", False))


def _pytest_arguments(options: Namespace, plan: Plan) -> list[str]:
    package = CHECKS_FOLDER.parent
    # pytest tells files apart by their path from the root, so that must hold them all.
    root = os.path.commonpath([package, *(file.parent for path in plan.target.checks for file in check_files(path))])
    arguments = [*map(str, FOLDERS), "-c", os.devnull, f"--rootdir={root}", f"--confcutdir={package}"]
    arguments += ["--disable-plugin-autoload", "-pxdist.plugin", "-pallure_pytest.plugin", "-ppodconform.plugin"]
    arguments += ["-pno:cacheprovider", "-pno:faulthandler", "--import-mode=importlib", "--capture=no", "--tb=short"]
    if not options.out:  # or the plugin would clear the default folder
        arguments.append(f"--out={plan.out}")
    for flag in RUN_OPTIONS:
        if value := getattr(options, dest_of(flag), None):
            values = value if isinstance(value, list) else [value]
            arguments += [flag if each is True else f"{flag}={each}" for each in values]
    if options.k:
        arguments.append(f"--select={options.k}")
    if last := getattr(options, "last", None):
        arguments += [f"--only={check_id}" for check_id in last.ids]
    if getattr(options, "exitfirst", False):
        arguments.append("--exitfirst")
    planes = _planes_per_version(options, plan)
    if (workers := min(planes * len(plan.versions), options.jobs or _room_for_clusters(plan))) > 1:
        arguments += [f"--numprocesses={workers}", "--dist=loadgroup", "--max-worker-restart=0"]
        arguments += ["--lanes"] if planes > 1 else []
    return arguments


def _planes_per_version(options: Namespace, plan: Plan) -> int:
    """Only an embedded control plane is cheap enough to start several for one version."""
    if plan.provider is not EmbeddedCluster or len(plan.versions) > 1 or plan.cluster_options.keep:
        return 1
    last: LastFailed | None = getattr(options, "last", None)
    ids = last.ids if last and last.ids else [check.id for check in catalogue()]
    planes = count_planes(select(options.k or "", ids, str(plan.versions[0])), plan.target)
    # Without a network of their own, their pods would all want a port that is compiled in.
    return planes if planes > 1 and pods_get_namespaces() else 1


def _room_for_clusters(plan: Plan) -> int:
    if len(plan.versions) > 1 and plan.provider.provider == "kind":
        engine = find_engine()
        return clusters_at_once(engine, len(plan.versions), lambda line: print_text(Console(), line)) if engine else 1
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(usable, psutil.virtual_memory().available / _CONTROL_PLANE_MEMORY)))
