"""The pytest glue. Load it with `-p podconform.plugin`."""

pytest_plugins = ["podconform.plugin.session", "podconform.plugin.fixtures", "podconform.plugin.outcomes"]
