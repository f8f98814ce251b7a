"""The ways in which a command or a check ends without an answer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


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
