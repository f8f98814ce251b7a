"""Keeps keys and tokens out of all that the suite writes."""

import base64
import dataclasses
import json
import re
from typing import Any, TypeVar

T = TypeVar("T")

MASK = "[redacted]"
_SHORTEST_SECRET = 6  # masking anything shorter would shred ordinary words

# Evidence is cut to size, so a key may have lost either end. Inside JSON, its line breaks are escaped.
_BREAK = r"(?:\s|\\++[nr])"
_KEY_LABEL = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_KEY = re.compile(
    rf"-----BEGIN {_KEY_LABEL}(?:(?:(?!-----).)*+-----END {_KEY_LABEL}|(?:{_BREAK}*+[A-Za-z0-9+/=]++)*+)", re.DOTALL
)
_KEY_END = re.compile(rf"(?:[A-Za-z0-9+/=]++{_BREAK}*+)++(-----END {_KEY_LABEL})?")
_JWT = re.compile(r"eyJ[\w-]{8,}+(\.[\w-]{2,}+(?:\.[\w-]*+)?)?")
_AUTHORIZATION = re.compile(
    r"(?i)((?:bearer|authorization\W{1,6}basic|--(?:kube-)?token|--password)[ \t]++)[\w.~+/=-]{8,}+"
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*+:)[^\s/@]++(?=@)")
_CREDENTIAL = re.compile(
    r"""(?ix) (?<![a-z])  # not the end of a pod's field, such as automountServiceAccountToken
    ( (?:token|password|client-secret|client-key-data|client-certificate-data|(?:tls|ca)\.key)
      (?:\\*+["'])? [ \t]*+ [:=] [ \t]*+ (\\*+["'])? )
    (?(2) (?:(?!\2)\\*+[^\n\\])++  # up to the quote that opened it
        | [^\s"'{\[][^\s"']*+ )"""
)
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{60,}+\r?\n[ \t]*+)++[A-Za-z0-9+/]*+=*+|[A-Za-z0-9+/]{24,}+=*+")

_secrets: set[str] = set()


def register_secret(value: str) -> None:
    """Mask this exact value from now on, in this process."""
    if len(bare := value.strip()) >= _SHORTEST_SECRET:
        encoded = (base64.b64encode(form.encode(errors="replace")).decode() for form in (value, bare))
        _secrets.update({bare, json.dumps(bare)[1:-1], *encoded})


def redact(text: str) -> str:
    return _BASE64.sub(lambda match: MASK if _encodes_secret(match[0]) else match[0], _redact_plain(text))


def redacted(value: T) -> T:
    """A copy of plain data, or of a dataclass such as a report, with all its text redacted."""
    copy: Any = value
    if type(value) is str:  # an enum's members are words of our own
        copy = redact(copy)
    elif isinstance(value, list):
        copy = [redacted(item) for item in value]
    elif isinstance(value, dict):
        copy = {redacted(key): redacted(item) for key, item in value.items()}
    elif dataclasses.is_dataclass(value):
        copy = dataclasses.replace(copy, **redacted(vars(value)))
    result: T = copy
    return result


def _redact_plain(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    if "PRIVATE KEY" in text:
        text = _KEY.sub(MASK, text)
        text = _KEY_END.sub(lambda match: MASK if match[1] else match[0], text)
    # These two patterns also consume their near misses, which keeps the scan linear.
    text = _JWT.sub(lambda match: MASK if match[1] else match[0], text)
    for pattern in (_AUTHORIZATION, _URL_PASSWORD, _CREDENTIAL):
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def _encodes_secret(encoded: str) -> bool:
    digits = "".join(encoded.split()).rstrip("=")
    for offset in range(4):  # a prefix, or a cut, shifts the groups of four
        part = digits[offset:]
        decoded = base64.b64decode(part + "A" * (-len(part) % 4)).decode("latin-1")
        if redact(decoded) != decoded:  # Helm, for one, encodes a Secret's data twice
            return True
    return False
