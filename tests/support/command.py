"""The podconform command in a process of its own, as a user runs it."""

import subprocess
import sys


def podconform(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "podconform", *arguments], capture_output=True, text=True, **options)
