"""Keeps credentials out of all that the suite prints and writes: known values, and text shaped like a secret."""

import base64
import dataclasses
import json
import re
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

T = TypeVar("T")

MASK = "[redacted]"

# Names, once they are in lower case with `_` between their words.
_CREDENTIAL_NAME = re.compile(
    r"passw|passphrase|token|secret|credential|(?:^|_)(?:pass|pwd|pw|creds|auth|authorization|cookie|dsn)$"
    r"|dbpass|(?:api|access|private|license)_?key|._keys?$"
)
_HARMLESS_NAME = re.compile(
    r"(?:^|_)(?:name|namespace|ref|file|path|dir|url|type|kind|mode|enabled|ttl|timeout|seconds|audience|annotations"
    r"|labels|pull_secrets?|(?:topology|label|annotation|public)_keys?)$|^existing_"
)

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
_URL = re.compile(r'://(?:(?!://)[^\s"])++')
# A password may hold `/` and `@`, so it ends at the last `@`. An image's digest is not a host.
_USER_INFO = re.compile(r"(://[^/:]*+:).+(?=@(?!sha\d+:))|(://)[^/:@]{16,}+(?=@)")
_QUERY = re.compile(r"""(?<=[\w/\]])\?[\w.%-]++=[^\s"']*(?<![.,:;)\\])""")
_BARE_QUERY = re.compile(r"\?[\w.~%+/-]++(?!=)")
_QUERY_VALUE = re.compile(r"([?&](?!timeout=)[^=&?]++=)[^&]++")  # the API server adds `timeout` to a webhook's URL
_CREDENTIAL = re.compile(
    r"""(?ix)
    ( (?: (?<![a-z]) (?:token|password|client-secret|client-key-data|client-certificate-data|(?:tls|ca)\.key)
        # The end of a longer name counts only before a value. `dbPassword: is required` is a message.
        | (?:(?<!ServiceAccount)token|passw(?:or)?d|passphrase|(?:api|access|secret)[_-]?key|(?:_|client)secret)
          (?= (?:\\*+["'])? (?: = | :\S | :[ \t]*+\\*+["'] ) ) )
      (?:\\*+["'])? [ \t]*+ [:=] [ \t]*+ (\\*+["'])? )
    (?(2) (?:(?!\2)\\*+[^\n\\])++  # up to the quote that opened it
        | [^\s"'{\[][^\s"']*+ )"""
)
# A setting inside a text: `--name value`, `name=value` or `"name": "value"`. Then Go's `user:password@tcp(host)`.
_SETTING = re.compile(
    r"""(?x) (?<![\w.-]) (?= (?: (--[\w.-]++) [ ] | ([\w.-]++) (?: = | ":[ ]?(?=") ) )
        (?: "([^"]{1,4096}+)" | '([^']{1,4096}+)' | ([^\s"';]{1,4096}+) ) )"""
)
_GO_DSN = re.compile(r"[\w.-]++:(.+)@(?:tcp|unix)\(")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{60,}+\r?\n[ \t]*+)++[A-Za-z0-9+/]*+=*+|[A-Za-z0-9+/]{24,}+=*+")

_secrets: set[str] = set()


def register_secret(value: str) -> None:
    """Mask this value from now on, in this process, however it is quoted. A very short one would shred other text."""
    bare = value.strip()
    if len(bare) >= 6 or (len(bare) >= 3 and not bare.isalpha() and not bare.isdigit()):
        quoted = json.dumps(bare, ensure_ascii=False)[1:-1]
        by_go = re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", quoted)
        _secrets.update(
            {bare, quoted, by_go, json.dumps(bare)[1:-1], repr(bare)[1:-1], quote(bare, "", errors="replace")}
        )
        _secrets.update(base64.b64encode(form.encode(errors="replace")).decode() for form in (value, bare))


def is_credential(name: object) -> bool:
    """Whether a variable, header or Helm value of this name holds a secret, and not just says where one is."""
    return bool(_CREDENTIAL_NAME.search(_words(name))) and not _HARMLESS_NAME.search(_words(name))


def mask_variables(data: Any) -> Any:
    """A copy of a pod, or of any part, without the values of credential-like variables. It also registers them."""
    if isinstance(data, list):
        return [mask_variables(item) for item in data]
    if not isinstance(data, dict):
        return data
    if isinstance(data.get("value"), str) and data["value"] and is_credential(data.get("name")):
        register_secret(data["value"])
        return data | {"value": MASK}
    return {key: mask_variables(item) for key, item in data.items()}


def register_values(values: Any, *, secret: bool = False) -> None:
    """Register all that Helm values, or settings like them, hold at or below a credential-like key."""
    if isinstance(values, dict):
        for key, item in values.items():
            name = values.get("name", key) if key == "value" else key
            # `auth` is a secret when it is text, but as a map it holds the user's name too.
            named = is_credential(name) and not (name == "auth" and isinstance(item, dict))
            register_values(item, secret=named or (secret and not _HARMLESS_NAME.search(_words(key))))
    elif isinstance(values, list):
        for item in values:
            register_values(item, secret=secret)
    elif secret and values is not None:
        register_secret(str(values))
    elif isinstance(values, str):
        _register_settings(values)


def register_pod(pod: Any) -> None:
    """Register the credentials in a pod's variables, command lines and annotations."""
    if isinstance(pod, dict):
        if isinstance(pod.get("value"), str):
            register_values(pod)
        if isinstance(annotations := pod.get("annotations"), dict):
            for key, value in annotations.items():
                register_values({key.rpartition("/")[2]: value})
                with suppress(ValueError, TypeError, RecursionError):  # kubectl keeps a copy of the pod in one
                    register_pod(json.loads(value))
        register_pod([item for item in pod.values() if isinstance(item, dict | list)])
    elif isinstance(pod, list):
        _register_settings(" ".join(item for item in pod if isinstance(item, str)))
        for item in pod:
            register_pod(item)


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


def _register_settings(text: str) -> None:
    for match in _SETTING.finditer(text):
        value = match[3] or match[4] or match[5]
        # Not another flag, a file or a reference to a variable.
        if is_credential(match[1] or match[2]) and not value.startswith(("-", "/", "$")):
            register_secret(value)
    if login := _GO_DSN.match(text):
        register_secret(login[1])


def _words(name: object) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[.-]", "_", str(name)).lower()


def _redact_plain(text: str) -> str:
    for secret in sorted(_secrets.copy(), key=len, reverse=True):
        if secret not in text:
            continue
        if len(secret) < 6 or re.fullmatch("[a-z]{,12}", secret):
            # A password such as `volumes` is masked only where it stands alone, and not in `spec.volumes`.
            text = re.sub(rf"(?<![\w-])(?<![\w\]][./]){re.escape(secret)}(?![\w\[-]|[./]\w)", MASK, text)
        else:
            text = text.replace(secret, MASK)
    if "PRIVATE KEY" in text:
        text = _KEY.sub(MASK, text)
        text = _KEY_END.sub(lambda match: MASK if match[1] else match[0], text)
    # These two patterns also consume their near misses, which keeps the scan linear.
    text = _JWT.sub(lambda match: MASK if match[1] else match[0], text)
    text = _URL.sub(_masked_url, text)
    text = _QUERY.sub(lambda match: _QUERY_VALUE.sub(rf"\1{MASK}", match[0]), text)
    for pattern in (_AUTHORIZATION, _CREDENTIAL):
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def _masked_url(match: re.Match[str]) -> str:
    url = match[0]
    if found := _USER_INFO.match(url):
        url = f"{found[1] or found[2]}{MASK}{url[found.end() :]}"
    return _BARE_QUERY.sub(f"?{MASK}", url)


def _encodes_secret(encoded: str) -> bool:
    digits = "".join(encoded.split()).rstrip("=")
    for offset in range(4):  # a prefix, or a cut, shifts the groups of four
        part = digits[offset:]
        decoded = base64.b64decode(part + "A" * (-len(part) % 4)).decode("latin-1")
        if redact(decoded) != decoded:  # Helm, for one, encodes a Secret's data twice
            return True
    return False
