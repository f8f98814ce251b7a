"""Follows docs/your-webhook.md: runs its commands, makes its edit and looks for the output that it shows."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from podconform_fixtures.faults.cases import TARGETS
from support.docs import fenced_blocks
from support.loopback import free_port

# `make faults` runs the targets of its last section.
PAGE = (Path(__file__).parent.parent / "docs/your-webhook.md").read_text().partition("## More broken webhooks")[0]
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "200"}


def run(commands, folder, stack):
    """The output. A server stays up until the stack closes."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    shell = subprocess.Popen(["sh", "-ec", commands], cwd=folder, env=ENVIRONMENT, process_group=0, **pipes)
    stack.enter_context(shell)
    stack.callback(lambda: shell.poll() is None and os.killpg(shell.pid, signal.SIGKILL))
    if "--listen" in commands:
        return shell.stdout.readline()
    output = shell.communicate(timeout=600)[0]
    assert shell.returncode == ("# exits with 1" in commands), output
    return output


def apply(diff, file):
    old, new = ("".join(line[1:] for line in diff.splitlines(True) if line[0] == sign) for sign in "-+")
    assert file.read_text().count(old) == 1
    file.write_text(file.read_text().replace(old, new))


def test_it_shows_the_real_target_file():
    assert dict(fenced_blocks(PAGE))["yaml"] == (TARGETS / "sidecar-injector/target.yaml").read_text()


@pytest.mark.cluster
def test_its_commands_do_what_it_says(tmp_path):
    output = ""
    with ExitStack() as stack:
        for language, text in fenced_blocks(PAGE.replace(":8443", f":{free_port()}")):
            if language == "sh":
                output = run(text, tmp_path, stack)
            elif language == "python":
                (tmp_path / "test_injector.py").write_text(text)
            elif language == "diff":
                apply(text, tmp_path / "injector.py")
            elif language == "text":
                assert " ".join(text.split()) in " ".join(output.split())
    assert (tmp_path / "reports/report.html").is_file()
