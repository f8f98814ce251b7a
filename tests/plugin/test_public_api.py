"""docs/python-api.md against the code. What that page shows is promised."""

import inspect
import re
from pathlib import Path
from typing import get_type_hints

import pytest

import podconform
from podconform.plugin import fixtures

PAGE = (Path(__file__).parents[2] / "docs/python-api.md").read_text()
FIXTURES = re.findall(r"(?m)^\| `([a-z]+)` \| `(\w+)` \| (.*) \|$", PAGE)
NAMES = re.findall(r"(?m)^\| (`.*?`) \| (.*) \|$", PAGE.partition("## Other names")[2])
MEMBERS = [(name, text) for _, name, text in FIXTURES] + [("AdmissionResult", dict(NAMES)["`AdmissionResult`"])]


def test_the_page_shows_exactly_the_public_names():
    shown = [name for _, name, _ in FIXTURES] + [name for cell, _ in NAMES for name in re.findall(r"\w+", cell)]

    assert sorted(shown) == sorted(podconform.__all__)
    assert all(getattr(podconform, name) for name in shown)


@pytest.mark.parametrize(("fixture", "name"), [row[:2] for row in FIXTURES])
def test_a_fixture_gives_its_class(fixture, name):
    gives = get_type_hints(inspect.unwrap(getattr(fixtures, fixture)))["return"]

    assert getattr(podconform, name) in (gives, *getattr(gives, "__args__", ()))


@pytest.mark.parametrize(
    ("name", "method", "arguments"),
    [(name, *call) for name, text in MEMBERS for call in re.findall(r"`(\w+)\((.*?)\)`", text)],
)
def test_a_method_takes_the_arguments_shown(name, method, arguments):
    inspect.signature(getattr(getattr(podconform, name), method)).bind("self", *re.findall(r"[^, ]+", arguments))


@pytest.mark.parametrize(
    ("name", "attribute"), [(name, word) for name, text in MEMBERS for word in re.findall(r"`(\w+)`", text)]
)
def test_an_attribute_exists(name, attribute):
    kind = getattr(podconform, name)
    source = "".join(inspect.getsource(base) for base in kind.__mro__[:-1])

    assert hasattr(kind, attribute) or re.search(rf"(?m)^\s+(self\.)?{attribute}(:| =)", source)


def test_an_unknown_name_is_an_import_error():
    with pytest.raises(ImportError):
        from podconform import Admision  # noqa: F401
