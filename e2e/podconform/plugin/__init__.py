"""The pytest glue. Load it with `-p podconform.plugin`."""

from podconform.core.extensions import EXTENSIONS

pytest_plugins = ["podconform.plugin.session", "podconform.plugin.fixtures", "podconform.plugin.outcomes"]
pytest_plugins += [bundled.plugin for bundled in EXTENSIONS]
