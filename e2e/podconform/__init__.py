"""A conformance suite for Kubernetes mutating webhooks. A check imports all that it needs from here."""

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from podconform._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Loads the public API on first use, so that `--help` stays quick."""
        is_submodule = importlib.util.find_spec(f"{__name__}.{name}")
        if name == "__all__" or not (name.startswith("_") or is_submodule):
            api = importlib.import_module("podconform._api")
            if name in ("__all__", *api.__all__):
                return getattr(api, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
