"""Says what a long wait is for, so that a quiet log does not look like a hang."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from podconform.core.text import one_line

LONG_SECONDS = 10.0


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
