"""A user's free text, such as a variable's value: which fields hold it, and how to find it again in a log.

No name tells whether such text is a secret, so all of it counts as one, unless it is public anyway: the suite's own
words, and the names in the user's objects.
"""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

MASK = "[redacted]"

_FREE_FIELDS = {"args", "command", "annotations", "userAnnotations", "volumeAttributes", "gmsaCredentialSpec"}
_FREE_FIELDS |= {"data", "stringData", "binaryData", "parameters"}
_FREE_PAIRS = {("env", "value"), ("httpHeaders", "value"), ("flexVolume", "options")}
_FREE_PAIRS |= {("gitRepo", "repository"), ("httpGet", "path")}

_WORD = re.compile(r"[^\W_]++")
# Also matches escapes, so that the `n` of `\n` is not taken for the start of a word.
_WORD_IN_LOG = re.compile(r"\\(?:[nrt]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|\\)|%[0-9A-F]{2}|[^\W_]++")
_AMOUNT = re.compile(r"v?\d{1,5}[A-Za-z]{0,2}")
_TOO_SHORT_TO_TELL = re.compile(r"[\w ./:=-]{0,7}")
_ADDRESS = re.compile(r"(?:\w+:)?/[\w./:-]+|[\w.-]+\.svc[\w./:-]*|[\d.]+:\d+")  # errors about files and calls need it
_REFERENCE = re.compile(r"\$\(\w+\)")  # to another variable
_FLAG = re.compile(r"--?[a-z][a-z.-]*+=|--[a-z][a-z.-]*+$")
# A program may log a line, an argument, a setting or a word of a value, and not the whole.
_PARTS = [re.compile(part) for part in (r"[^\r\n]++", r"\S++", r"""[^\s=:,;@&"'(){}\[\]]++""", _WORD.pattern)]
_SHORTEST, _LONGEST = 4, 1000  # of a part. A longer one is found by its own parts
_END = 8  # of a long word, which is enough to know it by when the rest is cut off

_names: set[str] = set()
_name_words: set[str] = set()
_texts: set[str] = set()
# By one of its words, so that a log is read only once: each spelling, where that word is in it, and what it spells.
_spellings: dict[str, dict[str, tuple[int, str]]] = {}
_ends: set[str] = set()


def is_free(location: Sequence[object], text: str) -> bool:
    """Whether the text at this place in a built-in object is free. A program's name is not."""
    if tuple(location[-2:]) == ("command", 0) and re.fullmatch(r"[\w./-]+", text):
        return False
    fields = [step for step in location if isinstance(step, str)]
    return not (_FREE_FIELDS.isdisjoint(fields) and _FREE_PAIRS.isdisjoint(pairwise(fields)))


def register_name(name: str) -> None:
    if len(name) <= _LONGEST:
        _names.add(name)
        _name_words.update(_WORD.findall(name))


def register_text(text: str) -> None:
    """Mask this text and its parts from now on, in this process, however they are quoted."""
    if text in _texts:
        return
    _texts.add(text)
    flag, value = split_flag(text.strip())
    register_name(flag)
    for part in {value, *(part.strip() for pattern in _PARTS for part in pattern.findall(value))}:
        if not _SHORTEST <= len(part) <= _LONGEST:
            continue
        for spelling in spellings_of(part, encoded=part == value):
            if words := list(_WORD_IN_LOG.finditer(spelling)):
                rarest = min(words, key=lambda word: (len(_spellings.get(word[0], ())), -len(word[0])))
                _spellings.setdefault(rarest[0], {})[spelling] = rarest.start(), part
    odd_words = [word for word in _WORD.findall(value) if len(word) >= (2 * _END if word.isalpha() else _END)]
    _ends.update(end for word in odd_words for end in (word[:_END], word[-_END:]))


def spellings_of(text: str, *, encoded: bool = True) -> set[str]:
    """As it is, and as JSON, Go, YAML, Python, a URL and base64 write it."""
    quoted, in_ascii = json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(text)[1:-1]
    by_go = re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", quoted)
    by_yaml = re.sub(r"\\u00(..)", lambda match: f"\\x{match[1].upper()}", in_ascii)
    forms = {text, quoted, in_ascii, by_go, by_yaml, repr(text)[1:-1], quote(text, "", errors="replace")}
    return forms | ({base64.b64encode(text.encode(errors="replace")).decode()} if encoded else set())


def split_flag(text: str) -> tuple[str, str]:
    """The `--name=` that it starts with, which is no secret, and the rest."""
    end = flag.end() if (flag := _FLAG.match(text)) else 0
    return text[:end], text[end:]


def is_public(text: str) -> bool:
    """Whether it has only known words, and in no order that could be a passphrase."""
    if _REFERENCE.fullmatch(text):
        return True
    own_words = _own_words()
    if not all(word in own_words or word in _name_words or _AMOUNT.fullmatch(word) for word in _WORD.findall(text)):
        return False
    bare = text.strip("\"':,.-[]{} ")
    if bare in _names or any(shape.fullmatch(bare) for shape in (_WORD, _TOO_SHORT_TO_TELL, _ADDRESS)):
        return True
    return is_own(bare) or any(bare in name for name in _names.copy())


@cache
def is_own(text: str) -> bool:
    """Whether the suite itself says this, in a message or in a pod."""
    return _own_words().issuperset(_WORD.findall(text)) and text in _own_text()


def without_free_text(text: str) -> str:
    if not (_spellings or _ends):
        return text
    spans: list[list[int]] = []
    for start, end in sorted(_spans_in(text)):
        if spans and start <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return MASK.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _spans_in(text: str) -> Iterator[tuple[int, int]]:
    public = cache(is_public)  # only for now, as more names may be learnt
    for match in _WORD_IN_LOG.finditer(text):
        word = match[0]
        if (word[:_END] in _ends or word[-_END:] in _ends) and not public(word):
            yield match.span()
        for spelling, (offset, part) in tuple(_spellings.get(word, {}).items()):
            start = match.start() - offset
            if start >= 0 and text.startswith(spelling, start) and not public(part):
                yield start, start + len(spelling)


@cache
def _own_text() -> str:
    """The source is the one list of the suite's words that is never out of date, and anyone can read it."""
    package, pods = Path(__file__).parents[1], Path(str(files("podconform_fixtures")), "pods")
    sources = *package.rglob("*.py"), *package.rglob("*.tsv"), *pods.glob("*.yaml")
    return "\n".join(source.read_text(encoding="utf-8") for source in sources)


@cache
def _own_words() -> frozenset[str]:
    return frozenset(_WORD.findall(_own_text()))
