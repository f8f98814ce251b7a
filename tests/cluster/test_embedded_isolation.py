"""How the embedded provider chooses between namespaces and rewriting."""

import pytest

from podconform.cluster.embedded.provider import choose_isolation
from podconform.common.errors import CannotTell

pytestmark = pytest.mark.linux("it tests the node stand-in")
REFUSAL = "bwrap: setting up uid map: Permission denied"


@pytest.fixture(autouse=True)
def forbidden_namespaces(tmp_path, monkeypatch):
    bwrap = tmp_path / "bwrap"
    bwrap.write_text(f"#!/bin/sh\necho '{REFUSAL}' >&2; exit 1\n")
    bwrap.chmod(0o755)
    monkeypatch.setenv("PODCONFORM_BWRAP", str(bwrap))
    monkeypatch.delenv("PODCONFORM_POD_SANDBOX", raising=False)


def test_without_namespaces_it_rewrites_and_says_why_and_how_to_allow_them(tmp_path):
    said = []

    isolation = choose_isolation(tmp_path, said.append)

    assert isolation.bwrap is None
    for text in isolation.description, *said[-1:]:
        assert "rewritten" in text
        assert REFUSAL in text
        assert "apparmor_restrict_unprivileged_userns=0" in text
    assert len(said) == 1


def test_without_bubblewrap_it_rewrites(tmp_path, monkeypatch):
    monkeypatch.setenv("PODCONFORM_BWRAP", str(tmp_path / "absent"))

    description = choose_isolation(tmp_path, print).description

    assert "rewritten: PODCONFORM_BWRAP names" in description
    assert "apparmor" not in description


@pytest.mark.parametrize(("wanted", "error"), [("namespaces", REFUSAL), ("docker", "auto, namespaces or rewriting")])
def test_a_choice_that_cannot_be_met_is_an_error(tmp_path, monkeypatch, wanted, error):
    monkeypatch.setenv("PODCONFORM_POD_SANDBOX", wanted)

    with pytest.raises(CannotTell, match=error):
        choose_isolation(tmp_path, print)
