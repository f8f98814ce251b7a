"""The plan that a command line of `podconform run` comes to."""

from argparse import Namespace

from podconform.plugin.options import RUN_OPTIONS, dest_of


def run_options(**given):
    return Namespace(**{dest_of(flag): settings.get("default") for flag, settings in RUN_OPTIONS.items()} | given)
