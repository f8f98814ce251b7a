"""Lets plain `pytest e2e` run the suite."""

pytest_plugins = ["podconform.plugin"]
