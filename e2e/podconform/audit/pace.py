"""Keeps an audit's dry runs to a rate that a production cluster does not notice."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Pace:
    def __init__(self, qps: float) -> None:
        self._gap, self._next = 1 / qps, 0.0
        self.seconds = 0.0  # that the last request took

    def send(self, request: Callable[[], T]) -> T:
        time.sleep(max(0, self._next - time.monotonic()))
        began = time.monotonic()
        self._next = began + self._gap
        try:
            return request()
        finally:
            self.seconds = time.monotonic() - began
