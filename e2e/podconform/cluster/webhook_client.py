"""Posts to one webhook directly, with a limit on the time and the size of each answer."""

import contextlib
import http.client
import socket
import ssl
import threading
from pathlib import Path
from urllib.parse import quote, urlsplit

from podconform.core.documents import read_text
from podconform.core.errors import CannotTell
from podconform.core.text import one_line

MAX_ANSWER_BYTES = 16 * 2**20
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "podconform"}
_NAME_MISMATCH = (62, 64)  # OpenSSL's codes for a host name and for an address


class CallFailed(Exception):
    """This call got an error, where another pod may get an answer."""


class WebhookClient:
    """Like the API server it keeps its connection. It follows no redirect and uses no proxy."""

    def __init__(self, url: str, ca: Path | None, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            self._host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError as error:
            raise CannotTell(f"{url!r} is not a valid URL: {error}") from None
        if parts.username is not None:
            raise CannotTell("a webhook's URL cannot hold a user name or a password")
        if parts.scheme not in ("http", "https") or not self._host or not url.isprintable() or " " in self._host:
            raise CannotTell(f"{url!r} is not a webhook's URL, such as https://localhost:8443/mutate")
        if ca and parts.scheme == "http":
            raise CannotTell(f"--ca needs an https URL, not {url}")
        self._url, self._ca, self._timeout = url, ca, timeout
        self._tls = _tls_context(ca) if parts.scheme == "https" else None
        self._port = port if port is not None else 443 if self._tls else 80
        self._path = quote((parts.path or "/") + f"?{parts.query}" * bool(parts.query), safe="/?&=%:@+,;")
        self._connection = http.client.HTTPConnection(self._host, self._port)
        self._connection.auto_open = 0

    def post(self, body: bytes) -> bytes:
        """The body of a successful answer. Raises CannotTell when further calls would be pointless."""
        reused = self._connection.sock is not None
        try:
            response, answer = self._exchange(body)
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            if reused:  # a server may close an idle connection at any time
                return self.post(body)
            hint = "" if self._tls else "; does it want https?"
            raise CallFailed(f"the connection broke, or the answer is not HTTP ({error}){hint}") from None
        if 300 <= response.status < 400:
            location = response.headers.get("Location")
            raise CallFailed(f"HTTP {response.status}, a redirect to {location}; give the final URL")
        if not 200 <= response.status <= 206:
            text = " ".join(answer[:200].decode(errors="replace").split())
            raise CallFailed(f"HTTP {response.status}" + f": {text}" * bool(text))
        return answer

    def close(self) -> None:
        self._connection.close()

    def _exchange(self, body: bytes) -> tuple[http.client.HTTPResponse, bytes]:
        sock = self._connection.sock = self._connection.sock or self._connect()
        # A socket's own time-out starts again with each byte, so it would never end an answer that drips.
        late = threading.Event()
        watchdog = threading.Timer(self._timeout, _cut_off, (sock, late))
        watchdog.start()
        try:
            self._connection.request("POST", self._path, body, _HEADERS)
            if hasattr(socket, "TCP_QUICKACK"):  # else a server that writes headers and body apart costs 40 ms a call
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            with self._connection.getresponse() as response:
                answer = response.read(MAX_ANSWER_BYTES + 1)
        finally:
            watchdog.cancel()
            if late.is_set():
                raise self._too_slow() from None
        if len(answer) > MAX_ANSWER_BYTES:
            raise CannotTell(f"the answer of {self._url} is larger than the limit of {MAX_ANSWER_BYTES // 2**20} MiB")
        return response, answer

    def _connect(self) -> socket.socket:
        try:
            sock = socket.create_connection((self._host, self._port), self._timeout)
        except OSError as error:
            raise CannotTell(f"cannot reach {self._url}: {error.strerror or error}") from None
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            sock = self._handshake(sock, self._tls)
        sock.settimeout(None)
        return sock

    def _handshake(self, plain: socket.socket, tls: ssl.SSLContext) -> socket.socket:
        forwarded = self._ca is not None and self._host in ("localhost", "127.0.0.1", "::1")
        try:
            sock = tls.wrap_socket(plain, server_hostname=self._host)
        except ssl.SSLCertVerificationError as error:
            if error.verify_code in _NAME_MISMATCH and forwarded:
                tls.check_hostname = False  # a port-forward serves the Service's certificate: see below
                return self._connect()
            trust = f"the CA in {self._ca}" if self._ca else "the system's CAs (give its own with --ca)"
            raise CannotTell(
                f"cannot verify the certificate of {self._url} with {trust}: {error.verify_message}"
            ) from None
        except TimeoutError:
            raise self._too_slow() from None
        except OSError as error:
            reason = one_line(str(getattr(error, "reason", None) or error))
            raise CannotTell(f"the TLS handshake with {self._url} failed ({reason}); does it speak https?") from None
        if not tls.check_hostname and not _names_a_service(sock):
            sock.close()
            raise CannotTell(f"the certificate of {self._url} is neither for {self._host} nor for a Service")
        return sock

    def _too_slow(self) -> CannotTell:
        return CannotTell(
            f"{self._url} timed out: no whole answer in {self._timeout:g} s; --timeout-scale gives longer"
        )


def _cut_off(sock: socket.socket, late: threading.Event) -> None:
    late.set()
    with contextlib.suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)  # below TLS, which another thread is reading


def _names_a_service(sock: ssl.SSLSocket) -> bool:
    names = (sock.getpeercert() or {}).get("subjectAltName", ())
    return any(name[0] == "DNS" and str(name[1]).endswith(".svc") for name in names)


def _tls_context(ca: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the API server trusts any certificate of a caBundle
    if ca is None:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(cadata=read_text(ca).encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise CannotTell(f"{ca} holds no PEM certificate; a caBundle must be decoded from base64 first") from None
    return context
