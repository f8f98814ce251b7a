"""Posts to one webhook directly, with a limit on the time and the size of each answer."""

import contextlib
import gzip
import http.client
import io
import posixpath
import re
import socket
import ssl
import threading
import uuid
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import quote, urlsplit

import psutil

from podconform.common.errors import CannotTell
from podconform.common.input_text import read_text
from podconform.common.objects import Json
from podconform.common.text import one_line
from podconform.review import trust
from podconform.review.protocol import Answer, Unanswered, encoded, read_answer, review_of

Post = Callable[[bytes], bytes]  # raises CallFailed for one review, and CannotTell when the way is closed

MAX_ANSWER_BYTES = 16 * 2**20
# Callers keep patched pods and their diffs, and a short patch can make a large pod, so the process is measured.
# With the program itself and the costliest single answer, this makes 256 MiB.
MAX_KEPT_BYTES = 80 * 2**20
# As the API server sends them, and in its order.
_HEADERS = {
    "User-Agent": "kube-apiserver-admission",
    "Content-Length": "",
    "Accept": "application/json, */*",
    "Content-Type": "application/json",
    "Accept-Encoding": "gzip",
}
_WORD = r"[\w!#$%&'*+.^`|~-]+"
_MEDIA_TYPE = re.compile(rf'({_WORD}(/{_WORD})?(\s*;\s*{_WORD}\s*=\s*({_WORD}|"([^"\\]|\\.)*"))*\s*;?)?', re.ASCII)
_ABOUT_THE_CLIENT = "TLSV13_ALERT_CERTIFICATE_REQUIRED", "SSLV3_ALERT_BAD_CERTIFICATE", "TLSV1_ALERT_UNKNOWN_CA"
_WANTS_CERTIFICATE = (
    "demands a client certificate that it trusts; give one with --client-cert, or set `clientCertificate` in a target"
)
_NO_LOGIN = "a webhook's URL cannot hold a user name or a password"


class CallFailed(Exception):
    """This call got an error, where another pod may get an answer."""


class WebhookClient:
    """Calls as the API server does: it keeps its connection, and never sends a review twice.

    It follows no redirect and uses no proxy.
    """

    def __init__(
        self,
        url: str,
        ca: Path | None,
        timeout: float,
        *,
        limit_memory: bool = True,
        dial: Callable[[], socket.socket] | None = None,
        verify: bool = True,
        timeout_seconds: int = 10,
        client_pair: Sequence[Path] = (),
    ) -> None:
        """`limit_memory` is for a caller that keeps the answers. `dial` connects in place of the URL's host.

        `timeout_seconds` is that of the webhook's configuration, which each call states. `client_pair` are the files
        of a certificate to present and its key.
        """
        self._limit_memory, self._dial = limit_memory, dial
        try:
            parts = urlsplit(url)
            self._host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError as error:
            if "@" in url:  # a password with a slash reads as a port, which the error would quote
                raise CannotTell(_NO_LOGIN) from None
            raise CannotTell(f"{url!r} is not a valid URL: {error}") from None
        if parts.username is not None or (not parts.netloc and "@" in url):
            raise CannotTell(_NO_LOGIN)
        if parts.scheme not in ("http", "https") or not self._host or not url.isprintable() or " " in self._host:
            raise CannotTell(f"{url!r} is not a webhook's URL, such as https://localhost:8443/mutate")
        if "?" in url or "#" in url:  # not quoted, as it may hold a token
            raise CannotTell("a webhook's URL cannot hold a query or a fragment; the API server refuses both")
        if ca and parts.scheme == "http":
            raise CannotTell(f"--ca needs an https URL, not {url}")
        self._url, self._ca, self._timeout = url, ca, timeout
        self._tls = _tls_context(ca, verify, client_pair) if parts.scheme == "https" else None
        self._port = port if port is not None else 443 if self._tls else 80
        path = posixpath.normpath(f"/{parts.path.lstrip('/')}")  # so a last slash is never sent
        self._path = f"{quote(path, safe='/&=%:@+,;$')}?timeout={timeout_seconds}s"
        self._connection = http.client.HTTPConnection(self._host, self._port)
        self._connection.auto_open = 0
        self._has_answered = False
        self._process = psutil.Process()
        self._memory_at_start = self._process.memory_info().rss

    def post(self, body: bytes) -> bytes:
        """The body of a successful answer. Raises CannotTell when further calls would be pointless."""
        if self._limit_memory and self._process.memory_info().rss - self._memory_at_start > MAX_KEPT_BYTES:
            limit = f"{MAX_KEPT_BYTES // 2**20} MiB"
            raise CannotTell(f"the pods and the answers of {self._url} so far take more than the limit of {limit}")
        if self._connection.sock and _was_closed(self._connection.sock):
            self.close()
        try:
            response, answer = self._exchange(body)
        except (CallFailed, CannotTell):
            self.close()
            raise
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            if getattr(error, "reason", None) in _ABOUT_THE_CLIENT:  # TLS 1.3 says so only after the handshake
                raise CannotTell(f"{self._url} {_WANTS_CERTIFICATE}") from None
            # That alert is lost if the server has closed while we were still sending.
            guess = "demand a client certificate" if self._tls else "want https"
            hint = "" if self._has_answered else f"; does it {guess}?"
            raise CallFailed(f"the connection broke, or the answer is not HTTP ({error}){hint}") from None
        self._has_answered = True
        if 300 <= response.status < 400:
            location = response.headers.get("Location")
            raise CallFailed(f"HTTP {response.status}, a redirect to {location}; give the final URL")
        if not 200 <= response.status <= 206:
            text = " ".join(answer[:200].decode(errors="replace").split())
            raise CallFailed(f"HTTP {response.status}: {text}" if text else f"HTTP {response.status}")
        # The API server reads the body whatever its type, but the header must be well formed.
        if not _MEDIA_TYPE.fullmatch(content_type := response.headers.get("Content-Type", "").strip()):
            raise CallFailed(f"the answer's Content-Type is malformed: {content_type[:100]}")
        return answer

    def connect(self) -> None:
        """Raises CannotTell if the webhook cannot be reached or trusted."""
        self._connection.sock = self._connection.sock or self._connect()

    def close(self) -> None:
        self._connection.close()

    def _exchange(self, body: bytes) -> tuple[http.client.HTTPResponse, bytes]:
        sock = self._connection.sock = self._connection.sock or self._connect()
        # A socket's own time-out starts again with each byte, so it would never end an answer that drips.
        late = threading.Event()
        watchdog = threading.Timer(self._timeout, _cut_off, (sock, late))
        watchdog.start()
        try:
            self._connection.request("POST", self._path, body, _HEADERS | {"Content-Length": str(len(body))})
            # Else a server that writes headers and body apart costs 40 ms a call.
            if hasattr(socket, "TCP_QUICKACK") and sock.family != socket.AF_UNIX:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            with self._connection.getresponse() as response:
                answer = _read_body(response)
        finally:
            watchdog.cancel()
            if late.is_set():
                raise self._too_slow() from None
        if len(answer) > MAX_ANSWER_BYTES:
            raise CannotTell(f"the answer of {self._url} is larger than the limit of {MAX_ANSWER_BYTES // 2**20} MiB")
        return response, answer

    def _connect(self) -> socket.socket:
        try:
            sock = self._dial() if self._dial else socket.create_connection((self._host, self._port), self._timeout)
        except OSError as error:
            raise CannotTell(f"cannot reach {self._url}: {error.strerror or error}") from None
        sock.settimeout(self._timeout)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            sock = self._handshake(sock, self._tls)
        sock.settimeout(None)
        return sock

    def _handshake(self, plain: socket.socket, tls: trust.ClientContext) -> socket.socket:
        forwarded = self._ca is not None and self._host in ("localhost", "127.0.0.1", "::1")
        try:
            sock = tls.wrap_socket(plain, server_hostname=self._host)
            if not tls.trusted and tls.verify_mode == ssl.CERT_NONE:
                return sock
            certificate = tls.verified(sock)
        except ssl.SSLCertVerificationError as error:
            cas = f"the CA in {self._ca}" if self._ca else "the system's CAs (give its own with --ca)"
            reason = one_line(error.verify_message)
            raise CannotTell(f"cannot verify the certificate of {self._url} with {cas}: {reason}") from None
        except TimeoutError:
            raise self._too_slow() from None
        except OSError as error:
            if (reason := one_line(str(getattr(error, "reason", None) or error))) in _ABOUT_THE_CLIENT:
                raise CannotTell(f"{self._url} {_WANTS_CERTIFICATE}") from None
            raise CannotTell(f"the TLS handshake with {self._url} failed ({reason}); does it speak https?") from None
        names = trust.names_in(certificate)
        # A port-forward serves the certificate of a Service.
        if trust.is_for(certificate, self._host) or (forwarded and any(name.endswith(".svc") for name in names)):
            return sock
        sock.close()
        if not names:
            problem = "has no subject alternative name (SAN); the API server ignores the Common Name, and refuses it"
        elif forwarded:
            problem = f"is neither for {self._host} nor for a Service"
        else:
            problem = f"is not for {self._host}, but for {one_line(', '.join(names))}"
        raise CannotTell(f"the certificate of {self._url} {problem}")

    def _too_slow(self) -> CannotTell:
        return CannotTell(
            f"{self._url} timed out: no whole answer in {self._timeout:g} s; --timeout-scale gives longer"
        )


def ask(post: Post, pod: Json, namespace: str, version: str = "v1", *, dry_run: bool = True) -> Answer:
    """The webhook's answer for the pod exactly as it is given."""
    uid = str(uuid.uuid4())
    try:
        return read_answer(post(encoded(review_of(pod, namespace, uid, version, dry_run=dry_run))), pod, uid, version)
    except CallFailed as error:
        return Unanswered(str(error))


def _was_closed(idle: socket.socket) -> bool:
    """A server may close an idle connection. The API server notices that before it sends, and so do we."""
    idle.setblocking(False)
    try:
        idle.recv(1)
    except (BlockingIOError, ssl.SSLWantReadError):
        idle.setblocking(True)
        return False
    except OSError:
        pass
    return True


def _cut_off(sock: socket.socket, late: threading.Event) -> None:
    late.set()
    with contextlib.suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)  # below TLS, which another thread is reading


def _read_body(response: http.client.HTTPResponse) -> bytes:
    """Up to one byte past the limit. http.client alone takes cut and badly framed bodies, which Go refuses."""
    lengths = {length.strip() for length in response.headers.get_all("Content-Length", [])}
    if len(lengths) > 1 or not all(length.isdecimal() for length in lengths):
        raise CallFailed("the answer's Content-Length is not one number")
    if [coding.lower() for coding in response.headers.get_all("Transfer-Encoding", ["chunked"])] != ["chunked"]:
        raise CallFailed("the answer's Transfer-Encoding is not chunked")
    try:
        body = _read_chunks(response.fp) if response.chunked else response.read(MAX_ANSWER_BYTES + 1)
        if len(body) > MAX_ANSWER_BYTES:
            return body
        if response.length:
            raise CallFailed("the answer is shorter than its Content-Length")
        if response.headers.get("Content-Encoding", "").lower() == "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_ANSWER_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise CallFailed(f"the answer's body cannot be read ({error})") from None
    return body


def _read_chunks(stream: io.BufferedIOBase) -> bytes:
    body = bytearray()
    while header := re.fullmatch(rb"([0-9a-fA-F]{1,16})(;.*|[ \t]*)\r\n", stream.readline(4096)):
        if not (size := int(header[1], 16)):
            while (trailer := stream.readline(4096)).strip():
                pass
            if trailer.endswith(b"\n"):
                return bytes(body)
            break
        body += stream.read(min(size, MAX_ANSWER_BYTES + 1 - len(body)))
        if len(body) > MAX_ANSWER_BYTES:
            return bytes(body)
        if stream.read(2) != b"\r\n":
            break
    raise CallFailed("the answer's chunks are cut short or malformed")


def _tls_context(ca: Path | None, verify: bool, client_pair: Sequence[Path]) -> trust.ClientContext:
    context = trust.ClientContext(ssl.PROTOCOL_TLS_CLIENT)
    if client_pair:
        try:
            context.load_cert_chain(client_pair[0], client_pair[-1], password=b"")  # or OpenSSL would prompt
        except OSError as error:
            files = " and ".join(map(str, client_pair))
            raise CannotTell(f"cannot read a PEM certificate and its key from {files}: {error.strerror}") from None
    if verify and ca:
        # One that was copied out of a YAML file is indented. In a caBundle, the API server would pass over that.
        context.trusted = trust.read_bundle("\n".join(map(str.strip, read_text(ca).split("\n"))).encode())
        if not context.trusted:
            raise CannotTell(f"{ca} holds no PEM certificate; a caBundle must be decoded from base64 first")
    elif verify:  # only OpenSSL knows where the system's CAs are
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_default_certs()
    return context
