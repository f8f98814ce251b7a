"""Holds for every check: it covers each of the target's namespaces, and no failed call hides behind its pass."""

import inspect
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pytest

from podconform.common.catalogue import catalogue
from podconform.common.errors import CannotTell, Inconclusive, Unsupported
from podconform.common.waiting import expect
from podconform.deploy.environment import Environment
from podconform.deploy.release import Release
from podconform.deploy.subject import Subject
from podconform.engine.admission import Admission
from podconform.kube.api import ApiError
from podconform.kube.calls import read_calls
from podconform.plugin.collection import id_of
from podconform.plugin.needs import Trait, needs_of
from podconform.target.model import Triggers

_GRAVITY = (AssertionError, Inconclusive, type(None), Unsupported)  # the first that any namespace ends in counts


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    fixtures: dict[str, Any] = pyfuncitem.funcargs
    if "subject" not in fixtures:
        return (yield)
    environment, endings = fixtures["environment"], list[Exception | None]()
    with _every_call_counted(environment, fixtures["subject"]):
        with _ending_in(endings):
            yield
        for triggers in _more_triggers(pyfuncitem, environment):
            with _ending_in(endings, triggers), environment.using(triggers):
                _repeat(pyfuncitem, fixtures)
        if gravest := next(ending for kind in _GRAVITY for ending in endings if isinstance(ending, kind)):
            raise gravest
    return True


def _more_triggers(item: pytest.Function, environment: Environment) -> list[Triggers]:
    """For a check about pods. A user's own knows nothing of those that the suite made up."""
    if Trait.INSTALLED in needs_of(item) or not {"admission", "subject"} & {*inspect.signature(item.obj).parameters}:
        return []
    is_ours = any(check.id == id_of(item) for check in catalogue())
    return [group for group in environment.target.more_triggers if is_ours or (group.mutated and not group.made_for)]


def _repeat(item: pytest.Function, fixtures: dict[str, Any]) -> None:
    environment, names = fixtures["environment"], inspect.signature(item.obj).parameters
    fresh = {"target": environment.target, "sandbox": environment.new_sandbox()}
    if "admission" in names:
        fresh["admission"] = Admission(environment, fixtures["subject"], fresh["sandbox"])
    item.obj(**{name: value for name, value in (fixtures | fresh).items() if name in names})


@contextmanager
def _ending_in(endings: list[Exception | None], triggers: Triggers | None = None) -> Iterator[None]:
    try:
        yield
        endings.append(None)
    except (AssertionError, Inconclusive, Unsupported) as error:
        if triggers:
            made_for = f", with pods that were made to reach {triggers.made_for}" if triggers.made_for else ""
            error.args = (f"In a namespace labelled {dict(triggers.namespace_labels)}{made_for}:\n{error}",)
        endings.append(error)


@contextmanager
def _every_call_counted(environment: Environment, subject: Subject) -> Iterator[None]:
    """A check that disturbs the subject provokes failed calls, and has its own proof that no pod was missed."""
    before, disturbances, was_up = read_calls(environment.api, ""), subject.disturbances, subject.was_awaited

    def failed_calls() -> dict[str, int]:
        after, ledger = read_calls(environment.api, ""), environment.ledger
        provoked = subject.disturbances != disturbances or not was_up
        made = {name: after[name] - before[name] for name in ledger.mutators}
        return {name: count for name in made if (count := ledger.add_calls(name, made[name], provoked=provoked))}

    try:
        yield
    except AssertionError:
        if isinstance(subject, Release) and subject.pristine and subject.disturbances != disturbances:
            _reuse_only_if_it_works(environment, subject)
        with suppress(ApiError):
            failed_calls()
        raise
    except (Inconclusive, Unsupported):
        _expect_none(failed_calls())
        raise
    _expect_none(failed_calls())


def _reuse_only_if_it_works(environment: Environment, release: Release) -> None:
    """Or the next checks would fail too, each after its own wait, for the fault that this one has shown."""
    try:
        Admission(environment, release, environment.new_sandbox()).mutate(environment.examples.pod("plain"))
    except (AssertionError, ApiError, CannotTell, Inconclusive, Unsupported):
        release.mark_dirty()


def _expect_none(failed: dict[str, int]) -> None:
    counts = ", ".join(f"{count} to {name}" for name, count in failed.items())
    expect(not failed, f"calls failed while the check ran, though the webhook was left alone: {counts}")
