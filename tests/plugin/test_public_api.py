import re
from pathlib import Path

import pytest

import podconform


def test_every_public_name_is_served_and_documented():
    page = (Path(__file__).parents[2] / "docs/own-checks.md").read_text()
    documented = set(re.findall(r"`(\w+)`", page))

    assert all(getattr(podconform, name) for name in podconform.__all__)
    assert [name for name in podconform.__all__ if not {name, name.lower()} & documented] == []


def test_an_unknown_name_is_an_import_error():
    with pytest.raises(ImportError):
        from podconform import Admision  # noqa: F401
