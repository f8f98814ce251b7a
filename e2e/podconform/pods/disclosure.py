"""How much of a changed field a report may show: what the webhook wrote, unless it is a secret or the user's text."""

import base64
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from podconform.common.documents import Location
from podconform.common.free_text import is_free, is_public, register_name, split_flag
from podconform.common.mutations import CUT, VARIES, Line
from podconform.common.objects import Json
from podconform.common.redaction import MASK, credentials_in, is_credential, masked, redact, register_names
from podconform.pods.chance import DECODED, each_text
from podconform.pods.flat import Row, fields_of

_LONGEST = 2000
_SHORTEST_QUOTE, _LONG_QUOTE = 4, 8  # a long one is known in any case
_TOKEN = re.compile(r"[A-Za-z0-9+/]{6,}={0,2}")
_NAMED = re.compile(r"""(?<![\w-])([\w-]++)["']?:[ \t]*+["']?(?![/$])([^\s"',}]{4,})""")  # in a header, YAML or JSON
_ENTRY = re.compile(r"\[([^][]+)\](\.value)?$")
_FLAG = re.compile(r"--?([\w.-]+)(=|$)")
_LONG_FLAG = re.compile(r"--[A-Za-z][\w.-]*=")
_NAMES_IN_PATH = re.compile(r"\[([^][]+)\]")
_SWITCHES = ("true", "false")
# It may be a key, under whatever name. An image's digest is none.
_OPAQUE = re.compile(r"(?<![A-Za-z0-9])(?<!@sha256:)(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{20,}+")


class Disclosure:
    """For the rows of one pod."""

    def __init__(self, control: Json, templates: str = "") -> None:
        """`templates` is the chart's own code. What that spells out is no more private than a program's text."""
        self._templates = templates
        self._private: set[str] = set()  # even what is too short, or too much like a number, for `redact` to know
        for path, (location, value) in fields_of(control).items():
            shown = MASK if _is_credential_at(path, location, value) else masked(value, location)
            pairs = zip(value, shown, strict=True) if isinstance(shown, list) else [(value, shown)]
            self._private |= {split_flag(str(text))[1] for text, safe in pairs if text != safe}
            self._private.update(_after_credential_flags(value))
        # `redact` would take these for public once the webhook has made a name of one.
        words = {word for text in self._private for word in re.findall(r"[^\W_]+", text) if not is_public(word)}
        quotes = (text for text in self._private | words if len(text) >= _SHORTEST_QUOTE)
        self._quotes = sorted(quotes, key=lambda text: (-len(text), text))

    def lines(self, rows: Sequence[Row], digests: Sequence[str]) -> list[Line]:
        for row in rows:
            register_names(each_text(row.after, self._without_quotes), row.location)
            for name in _NAMES_IN_PATH.findall(self._without_quotes(row.path)):
                register_name(name)
        return list(map(self._line, rows, digests))

    def _line(self, row: Row, digest: str) -> Line:
        before = self._shown(row, masked(row.before, row.location))
        # What a webhook makes of private text, such as its upper case, is private too.
        is_private = MASK in before and row.after != VARIES and not _only_gained(row)
        after = self._shown(row, masked(row.after, row.location) if is_private else row.after)
        return Line(_cut(self._without_quotes(row.path)), before, after, digest)

    def _shown(self, row: Row, value: Any) -> str:
        if value is None or value == VARIES:
            return value or ""
        if _is_credential_at(row.path, row.location, value):
            return json.dumps(MASK)
        secrets = set(_after_credential_flags(value))

        def safe(text: str) -> str:
            flag, rest = split_flag(text)
            if text.startswith(DECODED):
                return MASK
            if rest and (rest in secrets or rest in self._private):
                return flag + MASK
            found = {*secrets, *credentials_in(text), *filter(self._encodes_a_quote, _TOKEN.findall(text))}
            found |= {match[2] for match in _NAMED.finditer(text) if is_credential(match[1])}
            for secret in sorted(found.difference(_SWITCHES), key=len, reverse=True):
                text = text.replace(secret, MASK)
            text = self._redacted(self._without_quotes(text))
            return _OPAQUE.sub(MASK, text) if is_free(row.location, text) else text

        if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):  # of an unknown field
            value = json.dumps(value)
        return _cut(json.dumps(each_text(value, safe), ensure_ascii=False))

    def _redacted(self, text: str) -> str:
        if (safe := redact(text)) == text or safe == (bare := redact(text, only_credentials=True)):
            return safe
        flag = found[0] if (found := _LONG_FLAG.match(bare)) else ""
        rest = bare[len(flag) :]
        if rest in self._templates and re.search(rf"(?<![\w-]){re.escape(rest)}(?![\w-])", self._templates):
            return bare
        return flag + redact(rest) if flag else safe

    def _without_quotes(self, text: str) -> str:
        for quote in self._quotes:
            if quote.lower() in text.lower():
                text = re.sub(re.escape(quote), MASK, text, flags=re.IGNORECASE if len(quote) >= _LONG_QUOTE else 0)
        return text

    def _encodes_a_quote(self, token: str) -> bool:
        with suppress(ValueError):
            plain = base64.b64decode(token).decode()
            return self._without_quotes(plain) != plain
        return False


def _is_credential_at(path: str, location: Location, value: Any) -> bool:
    """A variable, header or annotation that is named like one."""
    entry = _ENTRY.search(path)
    return bool(entry and is_credential(entry[1]) and is_free(location, str(value)) and value not in _SWITCHES)


def _after_credential_flags(value: Any) -> list[str]:
    """In a command line. Not another flag, a file or a reference to a variable."""
    words = [word for word in value if isinstance(word, str)] if isinstance(value, list) else []
    found = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if (flag := _FLAG.match(word)) and is_credential(flag[1]):
            found.append(word[flag.end() :] if flag[2] else following)
    return [text for text in found if text and text not in _SWITCHES and not text.startswith(("--", "/", "$("))]


def _only_gained(row: Row) -> bool:
    return isinstance(row.before, list) and isinstance(row.after, list) and all(x in row.after for x in row.before)


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else text[:_LONGEST] + CUT
