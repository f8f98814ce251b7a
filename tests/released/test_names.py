"""names.txt has a line for each module of 3f388f7: its public names, with `=` after an optional argument and `*` before
a keyword-only one."""

import functools
import importlib
import inspect
from pathlib import Path

import pytest

from podconform.harness.release import Release

RELEASED = {
    line.split()[0]: line.split()[1:] for line in Path(__file__).with_name("names.txt").read_text().splitlines()
}


def accepts(function, positional, keywords):
    """Calls the wrappers that rename old keywords, but not the function behind them."""
    renamed = {}
    inner = function.__init__ if inspect.isclass(function) else function
    while hasattr(inner, "__wrapped__"):
        known = inspect.getclosurevars(inner).nonlocals if inspect.isfunction(inner) else {}
        renamed |= {known["old"]: known["new"]} if "old" in known else {}
        inner = inner.__wrapped__
    signature = inspect.signature(function)
    own = [None] if "self" in signature.parameters else []
    bound = signature.bind(*own, *positional, **{renamed.get(name, name): name for name in keywords})
    return all(bound.arguments.get(renamed.get(name, name), name) == name for name in positional)


@pytest.mark.parametrize("path", RELEASED)
def test_every_released_name_takes_its_released_arguments(path):
    module = importlib.import_module(path)
    for entry in RELEASED[path]:
        name, is_callable, listed = entry.removesuffix(")").partition("(")
        found = functools.reduce(getattr, name.split("."), module)
        if is_callable and not isinstance(found, property):
            arguments = listed.split(",") if listed else []
            positional = [word.rstrip("=") for word in arguments if not word.startswith("*")]
            keywords = [word.strip("*=") for word in arguments if word.startswith("*")]
            assert accepts(found, positional, keywords), entry
            assert accepts(found, [], positional + keywords), entry
            assert accepts(found, [], [word.lstrip("*") for word in arguments if not word.endswith("=")]), entry


def test_an_old_module_is_the_new_one():
    from podconform.core.probe import shapes
    from podconform.harness.site import Site

    from podconform.harness import environment
    from podconform.probe import variants

    assert shapes is variants
    assert Site is environment.Environment


def test_an_old_method_does_the_work_of_the_new_one():
    release = Release(None, None, "name", "namespace", None, {})
    release.pristine = True

    release.spoil()

    assert not release.pristine


def test_an_old_keyword_reaches_the_new_argument():
    from podconform.harness.coexistence.neighbour import Deed, asking_for

    assert list(asking_for(deed=Deed.SIDECAR, pod={})["metadata"]["annotations"].values()) == ["sidecar"]
