import pytest

from podconform.checks.valid_output.crashes import new_crashes

PYTHON = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    f()\n'


@pytest.mark.parametrize(
    ("log", "line"),
    [
        ("http: panic serving 10.0.0.1:4: runtime error: index out of range\ngoroutine 7 [running]:\n", 0),
        ('{"level":"error","msg":"Observed a panic","panic":"nil map"}\n', 0),
        ("thread 'main' panicked at src/main.rs:2:5:\n", 0),
        ("failed\njava.lang.NullPointerException: spec\n\tat a.B.c(B.java:1)\n", 1),
        ("TypeError: Cannot read properties of undefined\n    at mutate (a.js:1:1)\n", 0),
        (PYTHON + "KeyError: 'labels'\n", 3),
    ],
)
def test_a_crash_counts_only_if_it_is_new(log, line):
    assert new_crashes(log, log * 2) == [log.splitlines()[line]]
    assert new_crashes(log, log + "served a pod\n") == []


@pytest.mark.parametrize(
    "log",
    [
        "http: TLS handshake error from 10.0.0.1:4: EOF\n",
        "mutated the pod dont-panic\nError: no such account\n",
        PYTHON + "ConnectionResetError: [Errno 104]\n",
        PYTHON + "ssl.SSLEOFError: EOF occurred\n",
    ],
)
def test_errors_and_callers_that_hang_up_are_no_crash(log):
    assert new_crashes("", log) == []
