"""Which checks a run has: the suite's and the user's own, each with its id, in order."""

import inspect
import sys
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import TypedDict

import pytest

from podconform.common.catalogue import FOLDERS, catalogue, check_id, requirement_in
from podconform.common.versions import Version
from podconform.plugin import allure_results
from podconform.plugin.plan import PLAN
from podconform.plugin.workers import assign_planes
from podconform.target import waivers
from podconform.target.own_checks import check_files


class Collected(TypedDict):
    """In built-in types, which xdist can carry."""

    requirements: dict[str, str]  # by id, of every check that was found
    selected: list[tuple[str, str]]  # version and id


COLLECTED = pytest.StashKey[Collected]()
WORKER_OUTPUT = "podconform_collected"


def add_own_checks(config: pytest.Config, paths: Sequence[Path]) -> None:
    """Have pytest collect these too, with the conftest.py files within each path and none above it."""
    folders = set(FOLDERS)
    for path in paths:
        top = path if path.is_dir() else path.parent
        for file in check_files(path):
            folders.update(folder for folder in file.parents if folder.is_relative_to(top))
            if str(file) not in config.args:
                config.args.append(str(file))
            # Last, so that a check can import a helper beside it, and the helper hides no installed package.
            sys.path += [str(folder) for folder in (top, file.parent) if str(folder) not in sys.path]
    # --confcutdir takes only one folder.
    config.pluginmanager._is_in_confcutdir = lambda path: path in folders  # type: ignore[method-assign]


@pytest.hookimpl(wrapper=True, tryfirst=True)  # first, so that the version starts every case's id
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, None, None]:
    """Under xdist's `loadgroup`, the checks of one version share a worker and so a cluster."""
    versions = metafunc.config.stash[PLAN].versions
    cases = [pytest.param(v, id=str(v), marks=pytest.mark.xdist_group(str(v))) for v in versions]
    metafunc.parametrize("version", cases, indirect=True, scope="session")
    yield


@pytest.hookimpl(wrapper=True, tryfirst=True)  # first, to see the checks that are then deselected
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> Generator[None, None, None]:
    """Version by version, and within each the suite's checks in the catalogue's order, then the user's."""
    if not session.testsfailed and (problem := next(_problems(config, items), None)):
        config.hook.pytest_collectreport(report=pytest.CollectReport("", "failed", problem, None))
        session.testsfailed += 1
    if session.testsfailed:
        items.clear()  # xdist would run the rest
    requirements = {id_of(item): requirement_in(inspect.getdoc(_function(item).function)) for item in items}
    for item in items:
        item.extra_keyword_matches.add(id_of(item).partition("/")[2].replace("-", "_"))

    yield

    versions = config.stash[PLAN].versions
    order = {name: place for place, name in enumerate(dict.fromkeys([*(c.id for c in catalogue()), *requirements]))}
    items.sort(key=lambda item: (versions.index(version_of(item)), order[id_of(item)]))
    for item in items:
        allure_results.label(item, id_of(item), version_of(item))
    if config.option.lanes:
        _split_among_workers(config, items)
    selected = [(str(version_of(item)), id_of(item)) for item in items]
    config.stash[COLLECTED] = Collected(requirements=requirements, selected=selected)
    getattr(config, "workeroutput", {})[WORKER_OUTPUT] = config.stash[COLLECTED]


def _split_among_workers(config: pytest.Config, items: list[pytest.Item]) -> None:
    """One group for each worker: xdist would hand out lanes by their number of checks, not by their time."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    planes = assign_planes([id_of(item) for item in items], config.stash[PLAN].target, workers)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(f"plane-{planes[id_of(item)]}"))


def _problems(config: pytest.Config, items: list[pytest.Item]) -> Iterator[str]:
    files: dict[tuple[Version, str], Path] = {}
    for item in items:
        if "version" not in getattr(getattr(item, "callspec", None), "params", {}):
            yield f"{item.name} in {item.path} is not a plain pytest function or method; unittest is not supported"
        key = version_of(item), id_of(item)
        if key in files:
            yield f"two checks have the id {id_of(item)}, in {files[key]} and in {item.path}; rename yours"
        files[key] = item.path
    target = config.stash[PLAN].target
    for name, problem in waivers.problems(target.waivers, [check for _, check in files]):
        yield f"{target.files[0]}: waivers.{name} {problem}"
    for path in target.checks:
        yield from (
            f"{file} holds no function named test_*" for file in check_files(path) if file not in files.values()
        )


def id_of(item: pytest.Item) -> str:
    """`GROUP/NAME`, where NAME starts with that of any class, and ends with any parameters in brackets."""
    function = _function(item)
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    parameters = function.callspec.id.partition("-")[2]
    return check_id(item.path, function.originalname, classes) + (f"[{parameters}]" if parameters else "")


def version_of(item: pytest.Item) -> Version:
    version = _function(item).callspec.params["version"]
    assert isinstance(version, Version)
    return version


def _function(item: pytest.Item) -> pytest.Function:
    assert isinstance(item, pytest.Function)
    return item
