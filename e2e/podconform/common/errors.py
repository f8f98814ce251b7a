"""The ways in which a command or a check ends without an answer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Self


class CannotTell(Exception):
    """Bad input or a failed set-up: nothing can be said about the webhook.

    The message is one line that names the cause. `details` holds longer evidence, such as a log's tail.
    `explanation` holds lines that the terminal shows under the message.
    """

    def __init__(self, message: str, details: str = "", explanation: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.details, self.explanation = details, explanation


class Unsupported(Exception):
    """The version, the target file or the webhook's own rules say that the check does not apply. Never a pass."""


class Inconclusive(Exception):
    """The check applies, but a limit or a fault of the suite kept it from telling. Never the target's failure."""


@contextmanager
def precondition() -> Iterator[None]:
    """For a block or a function that only prepares a check: an assertion that fails in it is inconclusive."""
    try:
        yield
    except AssertionError as error:
        raise Inconclusive(str(error)) from error


class NotRunCause(StrEnum):
    NEEDS_KUBELET = "needs-kubelet"
    PROVIDER = "provider"  # needs something else that this provider lacks, such as an API server restart
    DESELECTED = "deselected"
    SETUP_FAILED = "setup-failed"
    INTERRUPTED = "interrupted"
    INCONCLUSIVE = "inconclusive"  # it applies and was tried, and the suite could not tell


class NotRun(Exception):
    """This provider cannot run the check."""

    def __init__(self, reason: str, cause: NotRunCause) -> None:
        super().__init__(reason)
        self.cause = cause

    @classmethod
    def no_chart(cls) -> Self:
        return cls("needs a chart, its pods or a node; see `podconform run`", NotRunCause.PROVIDER)
