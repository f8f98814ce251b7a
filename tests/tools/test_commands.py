import psutil
import pytest

from podconform.common.errors import CannotTell
from podconform.common.waiting import eventually, expect
from podconform.tools.commands import run


def test_passes_input_and_only_the_given_environment(monkeypatch):
    monkeypatch.setenv("AMBIENT", "yes")

    assert run(["/bin/sh", "-c", 'read a; echo "$a $B $AMBIENT"'], stdin="1\n", env={"B": "2"}).stdout == "1 2 \n"


def test_a_failure_names_the_error_line_and_keeps_the_rest():
    command = ["sh", "-c", r"printf 'Warning: old\nError: no chart\nUse --debug\n\377' >&2; exit 3"]

    with pytest.raises(CannotTell, match=r"^sh failed: Error: no chart$") as failure:
        run(command)

    assert "Warning: old" in failure.value.details
    assert run(command, check=False).code == 3


def test_a_missing_program_is_one_line(tmp_path):
    with pytest.raises(CannotTell, match=r"cannot run .*absent: No such file"):
        run([tmp_path / "absent"])


def test_a_time_out_ends_the_command_and_its_children():
    with pytest.raises(CannotTell, match="--timeout-scale") as late:
        run(["sh", "-c", "sleep 60 & echo $!; wait"], timeout=1)

    child = int(late.value.details.splitlines()[-1])

    def ended():
        expect(not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE, "it runs")

    eventually("the child to end", ended, retry_on=(psutil.NoSuchProcess,))
