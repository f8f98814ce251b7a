import json

import pytest

from podconform.checks.valid_output.crashes import crashes_in, since

PYTHON = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    f()\n'


@pytest.mark.parametrize(
    ("log", "line"),
    [
        ("http: panic serving 10.0.0.1:4: runtime error: index out of range\ngoroutine 7 [running]:\n", 0),
        ('{"level":"error","msg":"Observed a panic","panic":"nil map"}\n', 0),
        ("thread 'main' panicked at src/main.rs:2:5:\n", 0),
        ("failed\njava.lang.NullPointerException: spec\n\tat a.B.c(B.java:1)\n", 1),
        ("TypeError: Cannot read properties of undefined\n    at mutate (a.js:1:1)\n", 0),
        ("Error: boom\n    at mutate (a.js:1:1)\n    at Error.b (a.js:2:1)\n    at c (a.js:3:1)\n", 0),
        ("      System.NullReferenceException: x\n         at A.B()\n", 0),
        ("[PANIC RECOVER] assignment to entry in nil map\n", 0),
        ('{"msg":"recovered from panic"}\n', 0),
        (PYTHON + "KeyError: 'labels'\n", 3),
    ],
)
def test_a_crash_is_named_by_one_line(log, line):
    assert list(crashes_in(log + "served a pod\n")) == [log.splitlines()[line].strip()]


def test_a_trace_is_found_in_a_log_of_json():
    assert list(crashes_in(json.dumps({"trace": PYTHON + "KeyError: 'labels'\n"}))) == ["KeyError: 'labels'"]


@pytest.mark.parametrize(
    "log",
    [
        "http: TLS handshake error from 10.0.0.1:4: EOF\n",
        "mutated the pod dont-panic\nError: no such account\n",
        PYTHON + "ConnectionResetError: [Errno 104]\n",
        "java.io.IOException: Broken pipe\n\tat a.B.c(B.java:1)\n",
        PYTHON + "kubernetes.client.exceptions.ApiException: (404)\n",
        PYTHON + "ssl.SSLEOFError: EOF occurred\n",
    ],
)
def test_errors_and_callers_that_hang_up_are_no_crash(log):
    assert list(crashes_in(log)) == []


def test_a_log_that_is_cut_counts_only_while_it_reaches_back():
    def lines(first, end):
        return "".join(f"line {number}\n" for number in range(first, end))

    assert since(lines(0, 2000), lines(0, 2100)) == since(lines(0, 2000), lines(100, 2100)) == lines(2000, 2100)
    assert since(lines(0, 2000), lines(3000, 5000)) is None
