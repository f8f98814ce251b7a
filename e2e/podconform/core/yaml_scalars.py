"""What a word with no quotes means to the YAML library of helm and kubectl: neither YAML 1.1 nor 1.2."""

import math
import re
from contextlib import suppress

Scalar = str | bool | int | float | None

_MEANINGS: dict[Scalar, str] = {
    True: "y Y yes Yes YES on On ON true True TRUE",
    False: "n N no No NO off Off OFF false False FALSE",
    None: "~ null Null NULL",
    math.inf: ".inf .Inf .INF +.inf +.Inf +.INF",
    -math.inf: "-.inf -.Inf -.INF",
    math.nan: ".nan .NaN .NAN",
}
_WORDS = {"": None} | {word: meaning for meaning, words in _MEANINGS.items() for word in words.split()}
_INTEGER = re.compile(r"[-+]?(?:0x[0-9a-f]+|0b[01]+|(0o?[0-7]+)|0|[1-9][0-9]{0,19})", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")


def plain_value(word: str) -> Scalar:
    """Dates and `12:30` stay text, and so does a number too large for Go."""
    if word in _WORDS:
        return _WORDS[word]
    digits = word if word.startswith("_") else word.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match[1] else 0)
        if -(2**63) <= number < 2**64:
            return number
    with suppress(ValueError):  # after a leading dot, `_` may only stand between digits, as in Python
        if _FLOAT.fullmatch(digits) and math.isfinite(real := float(word if word.startswith(".") else digits)):
            return real
    return word


def key_text(key: Scalar) -> str:
    """A key is read like a value and then printed: `on` becomes `true`, `0644` becomes `420`, and `1.10`, `1.1`."""
    if isinstance(key, float):
        return f"{key:g}" if float(f"{key:g}") == key else f"{key:.7g}"  # Go keeps about seven digits
    return str(key).lower() if isinstance(key, bool) else str(key)
