"""Digests of values that a report must not show.

A plain digest of a short password can be guessed. These have a key, which no report holds.
"""

import hmac
import json
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from podconform.common.errors import CannotTell

KEY_VARIABLE = "PODCONFORM_DIFF_KEY"
_SHORTEST_KEY = 32


def keyed_digest(key: bytes, *values: object) -> str:
    return hmac.digest(key, json.dumps(values, sort_keys=True).encode(), "sha256").hex()[:20]


def given_key() -> bytes:
    """Empty if there is none, as when GitHub keeps a secret from a fork's pull request."""
    key = os.fsencode(os.environ.get(KEY_VARIABLE, "").strip())
    if 0 < len(key) < _SHORTEST_KEY:
        raise CannotTell(f"{KEY_VARIABLE} needs {_SHORTEST_KEY} characters or more, as from `openssl rand -hex 16`")
    return key


def digest_key() -> bytes:
    """The given key, or this user's own. That is not in the cache, which CI shares with strangers' pull requests."""
    return given_key() or _kept_in(user_state_path("podconform") / "diff-key")


def _kept_in(file: Path) -> bytes:
    """Where no file can be kept, a key for this run alone."""
    fresh = secrets.token_hex(_SHORTEST_KEY).encode()
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, buffering=0) as draft:
            draft.write(fresh)
            os.link(draft.name, file)  # fails if there is one, so workers that start together agree
    with suppress(OSError):
        if len(kept := file.read_bytes().strip()) >= _SHORTEST_KEY:
            return kept
    return fresh
