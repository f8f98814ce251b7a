"""Turns each phase of a pytest test into one of the four outcomes, in the process that ran it."""

import dataclasses
import inspect
import json
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from podconform.common.catalogue import requirement_in
from podconform.common.errors import CannotTell, Inconclusive, NotRun, NotRunCause, Unsupported
from podconform.common.redaction import redact, redacted
from podconform.common.waiting import waiting_for
from podconform.engine.result import Findings
from podconform.plugin import allure_results
from podconform.plugin.collection import id_of, version_of
from podconform.plugin.fixtures import ENVIRONMENTS
from podconform.plugin.needs import needs_of
from podconform.plugin.plan import PLAN
from podconform.plugin.recorder import RESULT, RUN
from podconform.reporting.report import CheckResult, Outcome
from podconform.target import waivers
from podconform.target.model import Waiver

_ASSERTIONS = (AssertionError, pytest.fail.Exception)
_SKIPS = (pytest.skip.Exception, pytest.xfail.Exception)
_EXPECTED = (*_ASSERTIONS, *_SKIPS, CannotTell, Inconclusive, NotRun, Unsupported)  # their words need no traceback
_SET_ASIDE = pytest.StashKey[list[str]]()  # the damage that a check found in waived fields


class _WaivedDamage(AssertionError):
    """The check ran to its end, and found nothing but damage to the fields that its waiver names."""


@pytest.hookimpl(tryfirst=True)  # before any fixture, so that no cluster starts for a check that cannot run
def pytest_runtest_setup(item: pytest.Item) -> None:
    item.config.stash[PLAN].ensure_met(needs_of(item), version_of(item))
    function = getattr(item, "function", None)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise Inconclusive("a check cannot be `async`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    found = item.stash[_SET_ASIDE] = []
    waiver = waivers.waiver_for(id_of(item), item.config.stash[PLAN].target.waivers)
    try:
        with waiting_for(id_of(item)), _no_assertion_lost_in_a_thread(), waivers.setting_aside(waiver, found):
            yield
    except (Unsupported, NotRun):
        if not found:  # else only the rest of the check does not apply
            raise
    if (findings := _findings_of(item)) and findings.doubts:
        raise Inconclusive("\n".join(dict.fromkeys(findings.doubts)))
    if any(any(mark.args or [mark.kwargs.get("condition", True)]) for mark in item.iter_markers("xfail")):
        raise Inconclusive("it passed, but is marked xfail; remove the mark")
    if found:
        raise _WaivedDamage("\n".join(dict.fromkeys(found)))


def _findings_of(item: pytest.Item) -> Findings | None:
    return (getattr(item, "funcargs", None) or {}).get("findings")


@contextmanager
def _no_assertion_lost_in_a_thread() -> Iterator[None]:
    """pytest only warns of one, and the check would pass."""
    lost: list[BaseException] = []
    earlier_threads, earlier_hook = set(threading.enumerate()), threading.excepthook

    def note(ended: threading.ExceptHookArgs) -> None:
        if isinstance(ended.exc_value, _ASSERTIONS) and ended.thread not in earlier_threads:
            lost.append(ended.exc_value)
        else:
            earlier_hook(ended)

    threading.excepthook = note
    try:
        yield
    finally:
        threading.excepthook = earlier_hook
    if lost:
        raise Inconclusive(f"an assertion failed in a thread, and the check went on: {_message_of(lost[0])}")


@pytest.hookimpl(wrapper=True, trylast=True)  # innermost, so that Allure sees the corrected report
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    error = call.excinfo.value if call.excinfo else None
    version = version_of(item)
    environment = item.config.stash.get(ENVIRONMENTS, {}).get(version)
    facts: dict[str, Any] = {"version": str(version), "id": id_of(item)}
    if environment:
        facts |= {
            "kubernetes": environment.kubernetes,
            "tools": environment.cluster.tools,
            "simulated": environment.cluster.simulated,
            "warnings": redacted(environment.warnings),
            "ledgers": {environment.run_id: list(map(dataclasses.asdict, environment.ledger.mutators.values()))},
        }
        if environment.mutations:  # only once, as it may be megabytes. As text, since xdist carries no enums
            facts["mutations"], environment.mutations = json.dumps(dataclasses.asdict(environment.mutations)), None

    if error or call.when == "call":
        result = _result_of(item, error, in_check=call.when == "call")
        if error and not isinstance(error, _EXPECTED):
            result.evidence["traceback"] = report.longreprtext
        if environment and result.waivable:
            result.evidence |= environment.evidence()
        result = redacted(result)
        allure_results.attach(result)
        if isinstance(error, Unsupported | NotRun):
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"{result.outcome}: {result.message}")
        elif result.waived and call.when != "teardown":  # as an expected failure, so that -x goes on
            report.outcome, report.longrepr, report.wasxfail = "skipped", result.message, f"waived: {result.waived}"
        elif error:
            report.outcome = "failed"
            report.longrepr = result.message if isinstance(error, _EXPECTED) else redact(report.longreprtext)
        if call.when == "teardown":
            facts["error"] = f"the clean-up after {result.id} failed: {result.message}"
        else:
            setattr(report, RESULT, _plain(dataclasses.asdict(result)))
    setattr(report, RUN, facts)
    return report


def _result_of(item: pytest.Item, error: BaseException | None, *, in_check: bool) -> CheckResult:
    check_id = id_of(item)
    result = CheckResult(check_id, check_id.split("/")[0], Outcome.PASSED)
    result.requirement = requirement_in(inspect.getdoc(getattr(item, "function", None)))
    if findings := _findings_of(item):
        result.warnings, result.notes, result.evidence = findings.warnings, findings.notes, dict(findings.evidence)
    if error is None:
        return result

    result.message = _message_of(error)
    if isinstance(error, Unsupported):
        result.outcome = Outcome.UNSUPPORTED
    elif isinstance(error, NotRun):
        result.outcome, result.cause = Outcome.NOT_RUN, error.cause
    elif in_check and isinstance(error, _ASSERTIONS) and not isinstance(error, pytest.xfail.Exception):
        result.outcome = Outcome.FAILED
    elif in_check or isinstance(error, (Inconclusive, *_SKIPS)):
        result.outcome, result.cause = Outcome.NOT_RUN, NotRunCause.INCONCLUSIVE
    else:
        result.outcome, result.cause = Outcome.NOT_RUN, NotRunCause.SETUP_FAILED
    if isinstance(error, CannotTell) and error.details:
        result.evidence["set-up"] = error.details
    if result.waivable:
        plan = item.config.stash[PLAN]
        result.again = plan.command_to_repeat(version_of(item), check_id)
        if waiver := waivers.waiver_for(check_id, plan.target.waivers):
            _apply(waiver, result, error, item.stash.get(_SET_ASIDE, []))
    return result


def _apply(waiver: Waiver, result: CheckResult, error: BaseException, set_aside: list[str]) -> None:
    if waiver.has_expired:
        result.message += f"\nIts waiver expired on {waiver.expires}."
    elif waiver.fields and not isinstance(error, _WaivedDamage):
        result.message += f"\nIts waiver covers only damage to {', '.join(waiver.fields)}."
        result.message += "".join(f"\nWaived: {text}" for text in dict.fromkeys(set_aside))
    else:
        result.waived, result.waived_until = waiver.reason, str(waiver.expires or "")


def _message_of(error: BaseException) -> str:
    if isinstance(error, _SKIPS):
        return f"it was skipped, or is expected to fail: {error}"
    if not isinstance(error, _EXPECTED):
        return f"{type(error).__name__}: {error}"
    # After an assertion's own words, pytest adds the expression, and indents those words' later lines.
    words, rewritten, _ = str(error).partition("\nassert ")
    return words.replace("\n  ", "\n") if rewritten else words


def _plain(result: dict[str, Any]) -> dict[str, Any]:
    """xdist carries only built-in types."""
    return result | {"outcome": str(result["outcome"]), "cause": result["cause"] and str(result["cause"])}
