"""Selects checks by their ids. pytest's own -k knows only files and functions, and takes any part of a name."""

import pytest

from podconform.common.catalogue import select
from podconform.common.errors import CannotTell
from podconform.plugin.collection import id_of, version_of


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("podconform")
    group.addoption("--select", metavar="EXPR", help="as `podconform run -k`")
    group.addoption("--only", metavar="ID", action="append", help="only the checks with exactly these ids")
    group.addoption("--lanes", action="store_true", help="with --dist=loadgroup: spread one version over the workers")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    ids = {id_of(item) for item in items}
    try:
        chosen = {v: set(select(config.option.select or "", ids, str(v))) for v in set(map(version_of, items))}
    except CannotTell as error:
        raise pytest.UsageError(str(error)) from None
    only = set(config.option.only or ids)
    kept = [item for item in items if id_of(item) in only and id_of(item) in chosen[version_of(item)]]
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = kept
