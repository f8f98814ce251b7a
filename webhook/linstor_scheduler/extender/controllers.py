"""Where LINSTOR's controllers are, from the LS_* variables that LINBIT's clients use."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from yarl import URL

from linstor_scheduler.credentials import Credentials, Source
from linstor_scheduler.errors import CannotStart, describe

PORTS = {"http": 3370, "https": 3371}


@dataclass(frozen=True)
class Controllers:
    urls: list[str]
    credentials: Credentials
    allow_plaintext: bool = False  # whether a token or a password may go out without TLS


def find_controllers(environment: Mapping[str, str], *, allow_plaintext: bool = False) -> Controllers:
    def file(variable: str) -> Source:
        return Path(environment[variable]) if environment.get(variable) else None

    def text_or_file(variable: str) -> Source:
        return environment.get(variable, "").encode() or file(f"{variable}_FILE")

    user = environment.get("LS_USERNAME")
    try:
        credentials = Credentials(
            ca=text_or_file("LS_ROOT_CA"),
            certificate=text_or_file("LS_USER_CERTIFICATE"),
            key=text_or_file("LS_USER_KEY"),
            token=file("LS_BEARER_TOKEN_FILE"),
            user_and_password=(user, environment.get("LS_PASSWORD", "")) if user else None,
        )
    except (OSError, ValueError) as error:
        raise CannotStart(f"cannot use LINSTOR's credentials (LS_*): {describe(error)}") from error
    default_scheme = "https" if credentials.ca or credentials.certificate else "http"
    entries = environment.get("LS_CONTROLLERS", "").replace(",", " ").split() or ["localhost"]
    return Controllers([_url(entry, default_scheme) for entry in entries], credentials, allow_plaintext)


def _url(entry: str, default_scheme: str) -> str:
    if "@" in entry:  # not quoted: it would put a password in the log
        raise CannotStart("LS_CONTROLLERS cannot hold a user; set LS_USERNAME and LS_PASSWORD")
    schemes = {"": default_scheme, "linstor": default_scheme, "linstor+ssl": "https", "http": "http", "https": "https"}
    given, _, rest = entry.rpartition("://")
    try:
        scheme = schemes[given.lower()]
        url = URL(f"//{rest}")
        port = url.explicit_port or PORTS[scheme]
        if not url.host:
            raise ValueError("no host")
        return str(URL.build(scheme=scheme, host=url.host, port=port, path=url.path.rstrip("/")))
    except (KeyError, ValueError) as error:
        forms = "HOST[:PORT], alone or after http://, https://, linstor:// or linstor+ssl://"
        raise CannotStart(f"LS_CONTROLLERS has {entry!r}; expected {forms}") from error
