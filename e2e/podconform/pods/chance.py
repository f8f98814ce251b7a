"""Masks what differs between two runs by chance: times, random names, and the suite's own namespaces.

It masks as little as it can, since two pods that differ only under a mask count as the same.
"""

import base64
import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from podconform.common.mutations import VARIES
from podconform.pods.flat import Row
from podconform.pods.variation import TIME

RANDOM = "[random]"
DECODED = "[base64] "  # such a text is for comparing, and never shown
_SKEW = 90  # seconds by which the webhook's clock may be off, or round down
_FORMATS = ("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%H%M%S")
_TELLING_LETTERS = 4
# A shorter word is more likely a count or a choice. The second is for base64, whose punctuation is random too.
_WORDS = (re.compile(r"([A-Za-z0-9]{4,})"), re.compile(r"([\w+/-]{16,})"))
_RANDOM_RUN = re.compile(r"\[random\](?:[_+/-]\[random\])+")  # so that both ways give one mask for a UUID
_BASE64 = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}")


class Chance:
    """For answers that came from `start` until now. `names` has a mask for each random name that the suite chose."""

    def __init__(self, names: Mapping[str, str], start: float) -> None:
        self._names = names
        seconds = range(int(start) - _SKEW, int(time.time()) + _SKEW)
        moments = [clock(second) for second in seconds for clock in (time.gmtime, time.localtime)]
        self._now = {*map(str, seconds), *(time.strftime(form, moment) for moment in moments for form in _FORMATS)}

    def steady(self, answers: Sequence[Sequence[Row]]) -> list[Row]:
        """One list of rows for all these answers for one pod."""
        known = [{row.path: self._without_known(row) for row in rows} for rows in answers]
        shared = [path for path in known[0] if all(path in rows for rows in known)]
        steady = {path: _merged([rows[path] for rows in known]) for path in shared}
        # The rest have a random name in their path, or are there only sometimes.
        rest = [{path: row for path, row in rows.items() if path not in steady} for rows in known]
        if len(set(map(len, rest))) == 1 and all(map(_without_random, zip(*rest, strict=True))):
            for paths in zip(*rest, strict=True):
                steady[paths[0]] = _merged([rows[path] for rows, path in zip(rest, paths, strict=True)])
        else:
            steady |= {path: replace(row, after=VARIES) for rows in rest for path, row in rows.items()}
        return [steady[path] for path in known[0] | steady]

    def _without_known(self, row: Row) -> Row:
        def mask(text: str) -> str:
            named = self._without_names(text)
            # An image that was built a minute ago has the time in its tag.
            return named if row.location[-1:] in (("image",), ("reference",)) else TIME.sub(self._time, named)

        return replace(row, path=self._without_names(row.path), after=each_text(row.after, mask))

    def _without_names(self, text: str) -> str:
        if self._names and _BASE64.fullmatch(text):  # as the settings of Vault's agent are
            with suppress(ValueError):
                plain = base64.b64decode(text).decode()
                if any(name in plain for name in self._names):
                    text = DECODED + plain
        for name, mask in self._names.items():
            if name in text:
                text = re.sub(rf"{re.escape(name)}(?!\d)", mask, text)
        return text

    def _time(self, match: re.Match[str]) -> str:
        """Only the present counts: a user id or a release's date looks like a time too."""
        digits = re.sub(r"\D", "", match[0])
        readings = {digits[:6]} if match[0][2] == ":" else {digits[:14], digits[:10]}
        mask = f"[time in {len(digits)} digits]" if match[0].isdecimal() else "[time]"
        return mask if readings & self._now else match[0]


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _merged(twins: Sequence[Row]) -> Row:
    path = _without_random([row.path for row in twins]) or twins[0].path
    return replace(twins[0], path=path, after=_merged_value([row.after for row in twins]))


def _merged_value(values: Sequence[Any]) -> Any:
    if len({json.dumps(value) for value in values}) == 1:
        return values[0]
    if all(isinstance(value, str) for value in values):
        return _without_random(values) or VARIES
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        items = [_merged_value(twins) for twins in zip(*values, strict=True)]
        # Items that only change places are not random.
        is_shuffled = len({repr(sorted(map(repr, value))) for value in values}) == 1
        return VARIES if is_shuffled or VARIES in items else items
    return VARIES


def _without_random(texts: Sequence[str]) -> str:
    """Empty unless the texts differ only in words that are new each time."""
    for pattern in _WORDS:
        parts = [pattern.split(text) for text in texts]
        if len(set(map(len, parts))) > 1:
            continue
        columns = list(zip(*parts, strict=True))
        differing = {words for words in columns if len(set(words)) > 1}
        if all(all(map(pattern.fullmatch, words)) and _is_new(words, parts) for words in differing):
            masked = "".join(_stem(words) + RANDOM if words in differing else words[0] for words in columns)
            return _RANDOM_RUN.sub(RANDOM, masked)
    return ""


def _is_new(words: Sequence[str], parts: Sequence[Sequence[str]]) -> bool:
    """Not so if it has only moved, if it counts up, or if most of it stays: the mask would hide that part."""
    start = len(_stem(words))
    stays = [len(set(letters)) == 1 for letters in zip(*words, strict=False)][start:]
    has_moved = all(words[0] in others for others in parts)
    counts = all(map(str.isdecimal, words)) and len({word[:-2] for word in words}) < len(words)
    are_words = all(word.isalpha() and word.islower() and {*word} & {*"aeiou"} for word in words)  # it takes turns
    if has_moved or counts or are_words or len(set(words)) < len(words):
        return False
    return sum(stays) < max(_TELLING_LETTERS, len(stays) / 4)


def _stem(words: Sequence[str]) -> str:
    """The `agent` of `agentx7k2p`."""
    same = takewhile(lambda letters: len(set(letters)) == 1 and not letters[0].isdigit(), zip(*words, strict=False))
    stem = "".join(letters[0] for letters in same)
    return stem if len(stem) >= 2 else ""
