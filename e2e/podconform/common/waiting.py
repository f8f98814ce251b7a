"""The one way to wait."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from tenacity import (
    RetryCallState,
    RetryError,
    Retrying,
    retry_if_exception,
    retry_if_result,
    stop_after_delay,
    wait_exponential,
)

from podconform.common.text import one_line
from podconform.common.timeouts import Timeout

LONG_SECONDS = 10.0

T = TypeVar("T")
CHECK_SECONDS = 1.0
_scale = 1.0
_meanwhile: ContextVar[Callable[[], None]] = ContextVar("meanwhile", default=lambda: None)


@dataclass(eq=False)
class Wait:
    what: str
    mismatch: str = ""  # why the last attempt failed
    since: float = field(default_factory=time.monotonic)


_waits: list[Wait] = []


@contextmanager
def waiting_for(what: str) -> Iterator[Wait]:
    _waits.append(wait := Wait(what))
    try:
        yield wait
    finally:
        _waits.remove(wait)


@contextmanager
def announcing_waits(say: Callable[[str], None]) -> Iterator[None]:
    """Names the newest of the long waits, which is the most exact, and leaves twice as long before the next line."""
    done = threading.Event()

    def watch() -> None:
        pause = LONG_SECONDS / 10
        while not done.wait(pause):
            now = time.monotonic()
            long = [wait for wait in _waits.copy() if now - wait.since >= LONG_SECONDS]
            pause = LONG_SECONDS * 2 if long else LONG_SECONDS / 10
            for wait in long[-1:]:
                because = f": {wait.mismatch}" if wait.mismatch else ""
                say(one_line(f"waiting for {wait.what} ({now - wait.since:.0f} s){because}"))

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class TimedOut(AssertionError):
    """What was waited for never came; the message holds the last mismatch."""


def set_timeout_scale(factor: float) -> None:
    global _scale
    _scale = factor


def scaled(seconds: float) -> float:
    """A time-out stretched by `--timeout-scale`. Every time-out in the suite goes through here."""
    return seconds * _scale


def expect(condition: object, mismatch: str) -> None:
    """An assertion that shows only its own words and survives `python -O`."""
    if not condition:
        raise AssertionError(mismatch)


@contextmanager
def checking_meanwhile(check: Callable[[], None]) -> Iterator[None]:
    """Every wait and command within the block calls `check` now and then, and ends with any error of it."""
    due = time.monotonic() + CHECK_SECONDS

    def when_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = math.inf  # the check may wait too
            check()
            due = time.monotonic() + CHECK_SECONDS

    token = _meanwhile.set(when_due)
    try:
        yield
    finally:
        _meanwhile.reset(token)


def check_meanwhile() -> None:
    _meanwhile.get()()


def eventually(
    what: str,
    attempt: Callable[[], T],
    *,
    timeout: float = Timeout.DEFAULT,
    in_a_row: int = 1,
    retry_on: tuple[type[Exception], ...] = (),
    retry_if: Callable[[BaseException], bool] = lambda _: False,
) -> T:
    """Call `attempt` until it succeeds `in_a_row` times, and return its result.

    It is tried again after a false result other than None, an AssertionError, one of `retry_on`, or an error for
    which `retry_if` holds.
    """

    def converged() -> T:
        for _ in range(in_a_row - 1):
            _matched(attempt)
        return _matched(attempt)

    def between_attempts(state: RetryCallState) -> None:
        wait.mismatch = str(state.outcome and state.outcome.exception())
        check_meanwhile()

    retrying = Retrying(
        before_sleep=between_attempts,
        retry=retry_if_exception(lambda error: isinstance(error, (AssertionError, *retry_on)) or retry_if(error)),
        stop=stop_after_delay(scaled(timeout)),
        wait=wait_exponential(multiplier=0.02, exp_base=1.5, max=scaled(0.25)),
    )
    try:
        with waiting_for(what) as wait:
            return retrying(converged)
    except RetryError as error:
        last = error.last_attempt.exception()
        raise TimedOut(f"waited {scaled(timeout):g} s for {what}: {last}") from None


def consistently(attempt: Callable[[], object], *, seconds: float) -> None:
    """Call `attempt` again and again for this long, to show that something stays so.

    Its error ends it, and so does a false result other than None.
    """
    Retrying(
        retry=retry_if_result(lambda _: True),
        stop=stop_after_delay(seconds),
        wait=wait_exponential(multiplier=0.1, max=scaled(0.25)),
        retry_error_callback=lambda _: None,
    )(_matched, attempt)


def _matched(attempt: Callable[[], T]) -> T:
    result = attempt()
    if result is not None and not result:
        raise AssertionError(f"it gave {result!r}")
    return result
