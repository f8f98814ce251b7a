"""Keeps secrets out of all that is printed or written: known credentials, their usual shapes, and users' free text."""

import base64
import dataclasses
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

from podconform.common import free_text
from podconform.common.free_text import MASK as MASK

T = TypeVar("T")

Steps = tuple[str | int, ...]

# The gate compares these fields of a report, so a user's text that happens to be the same must not alter them.
_IDENTITIES = {"id", "group", "requirement", "target", "version", "kubernetes", "provider", "tools"}
_IDENTITIES |= {"mutations"}  # `diff` compares them. They were masked by the process that knew the webhook's own names
_NAMING_FIELD = re.compile(r"(?:name|namespace|image|reference|kind)|\w+(?:Name|Policy|Path)")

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
    if not bare.isalpha() and free_text.is_own(bare):  # such as `kube-system`
        return
    if len(bare) >= 6 or (len(bare) >= 3 and not bare.isalpha() and not bare.isdigit()):
        _secrets.update(free_text.spellings_of(bare), [base64.b64encode(value.encode(errors="replace")).decode()])


def is_credential(name: object) -> bool:
    """Whether a variable, header or Helm value of this name holds a secret, and not just says where one is."""
    return bool(_CREDENTIAL_NAME.search(_words(name))) and not _HARMLESS_NAME.search(_words(name))


def masked(data: Any, at: Steps = ()) -> Any:
    """A copy of an object, or of the part of one at this place, with no free text but what is public."""
    if isinstance(data, list):
        return [masked(item, (*at, index)) for index, item in enumerate(data)]
    if isinstance(data, dict):
        if "value" in data and is_credential(data.get("name")):
            return data | {"value": MASK}
        return {key: masked(item, (*at, key)) for key, item in data.items()}
    if not (isinstance(data, str) and free_text.is_free(at, data)):
        return data
    flag, value = free_text.split_flag(data)
    return data if free_text.is_public(value) else flag + MASK


def register_object(obj: Any) -> None:
    """Learn the free text and the names of a user's object. In a custom resource, any field may be free."""
    kind, version = (str(obj.get(key)) if isinstance(obj, dict) else "" for key in ("kind", "apiVersion"))
    if kind == "CustomResourceDefinition":  # megabytes of descriptions
        obj = obj.get("metadata")
    is_custom = bool(re.fullmatch(r".+\..+(?<!\.k8s\.io)/.+", version))
    for at, text in _texts(obj):
        if at[:1] == ("status",):  # it quotes programs
            continue
        if kind == "Secret" and at[:1] in (("data",), ("stringData",)):
            with suppress(ValueError):
                plain = base64.b64decode(text).decode(errors="replace") if at[0] == "data" else text
                register_values({at[-1]: plain}, secret=True)
                free_text.register_text(plain)
        elif free_text.is_free(at, text) or (is_custom and at[0] not in ("apiVersion", "metadata") and not _names(at)):
            free_text.register_text(text)
        else:
            free_text.register_name(text)
    _register_credentials(obj)


def register_names(data: Any, at: Steps = ()) -> None:
    """Names and images that a webhook wrote stay readable, even if it took them from its settings."""
    for place, text in _texts(data, at):
        if _names(place) and not free_text.is_free(place, text):
            free_text.register_name(text)


def register_helm_values(values: Any) -> None:
    """Each is free text, until it turns up as a name in what the chart renders."""
    register_values(values)
    for _, text in _texts(values):
        free_text.register_text(text)


def register_values(values: Any, *, secret: bool = False) -> None:
    """Register all that Helm values, or settings like them, hold at or below a credential-like key."""
    if isinstance(values, dict):
        for key, item in values.items():
            name = values.get("name", key) if key == "value" else key
            # `auth` is a secret when it is text, but as a map it holds the user's name too.
            named = is_credential(name) and not (name == "auth" and isinstance(item, dict))
            if named and isinstance(item, str):
                register_secret(item)
            register_values(item, secret=named or (secret and not _HARMLESS_NAME.search(_words(key))))
    elif isinstance(values, list):
        for item in values:
            register_values(item, secret=secret)
    elif secret and values is not None:
        if not free_text.is_own(str(values)):  # a list of namespaces, say, under a key such as `secrets`
            register_secret(str(values))
    elif isinstance(values, str):
        _register_settings(values)


def redact(text: str, *, only_credentials: bool = False) -> str:
    plain = _redact_plain(text) if only_credentials else free_text.without_free_text(_redact_plain(text))
    return _BASE64.sub(lambda match: MASK if _encodes_secret(match[0], only_credentials) else match[0], plain)


def redacted(value: T, *, only_credentials: bool = False) -> T:
    """A copy of plain data, or of a dataclass such as a report, with all its text redacted."""
    copy: Any = value
    if type(value) is str:  # an enum's members are words of our own
        copy = redact(copy, only_credentials=only_credentials)
    elif isinstance(value, list):
        copy = [redacted(item, only_credentials=only_credentials) for item in value]
    elif isinstance(value, dict):
        copy = {
            redacted(key, only_credentials=True): redacted(
                item, only_credentials=only_credentials or key in _IDENTITIES
            )
            for key, item in value.items()
        }
    elif dataclasses.is_dataclass(value):
        copy = dataclasses.replace(copy, **redacted(vars(value), only_credentials=only_credentials))
    result: T = copy
    return result


def _texts(data: Any, at: Steps = ()) -> Iterator[tuple[Steps, str]]:
    """Each text and number, with its place. The keys on the way are registered as names."""
    if isinstance(data, dict | list):
        for step, item in data.items() if isinstance(data, dict) else enumerate(data):
            free_text.register_name(str(step))
            yield from _texts(item, (*at, step))
    elif type(data) in (str, int):
        yield at, str(data)


def _names(at: Steps) -> bool:
    return bool(at and _NAMING_FIELD.fullmatch(str(at[-1])))


def _register_credentials(data: Any) -> None:
    """What is called a credential is masked even if it is short, or a common word."""
    if isinstance(data, dict) and isinstance(data.get("value"), str):
        register_values(data)
    elif isinstance(data, list):
        _register_settings(" ".join(item for item in data if isinstance(item, str)))
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        _register_credentials(item)


def _register_settings(text: str) -> None:
    for secret in credentials_in(text):
        register_secret(secret)


def credentials_in(text: str) -> Iterator[str]:
    """The value of each setting in the text that is named like a credential."""
    for match in _SETTING.finditer(text):
        value = match[3] or match[4] or match[5]
        # Not another flag, a file or a reference to a variable.
        if is_credential(match[1] or match[2]) and not value.startswith(("-", "/", "$")):
            yield value
    if login := _GO_DSN.match(text):
        yield login[1]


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


def _encodes_secret(encoded: str, only_credentials: bool) -> bool:
    digits = "".join(encoded.split()).rstrip("=")
    for offset in range(4):  # a prefix, or a cut, shifts the groups of four
        part = digits[offset:]
        decoded = base64.b64decode(part + "A" * (-len(part) % 4)).decode("latin-1")
        if redact(decoded, only_credentials=only_credentials) != decoded:  # Helm encodes a Secret's data twice
            return True
    return False
