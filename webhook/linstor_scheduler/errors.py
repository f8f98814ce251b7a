"""The failures that are expected, and so are told in one line."""


class CannotStart(Exception):
    """A flag, variable or file is wrong."""


class BadRequest(Exception):
    """A request does not follow its protocol."""


class TooLarge(BadRequest):
    """A request is past a limit of size."""


class Unavailable(Exception):
    """The API server or LINSTOR gave no usable answer."""


def describe(error: BaseException) -> str:
    """One line, also for the many network errors that have no message."""
    return " ".join(str(error).split()) or type(error).__name__
