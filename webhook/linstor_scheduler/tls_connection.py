"""The server's side of TLS for one connection.

asyncio's own TLS gives each connection a buffer of 256 KiB, and hides it until its handshake is over. So callers that
stall could neither be counted nor dropped.
"""

import asyncio
import ssl
from contextlib import suppress
from typing import Any

from linstor_scheduler.connections import BUFFER_BYTES, READ_BUFFER, Connection

HANDSHAKE_SECONDS = 60


class TlsConnection(asyncio.BufferedProtocol, asyncio.Transport):
    """The protocol of a socket, and the transport of the Connection above it."""

    def __init__(self, connection: Connection, context: ssl.SSLContext) -> None:
        super().__init__()
        self._connection = connection
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._established = False

    # As a protocol

    def connection_made(self, transport: Any) -> None:
        self._socket: asyncio.Transport = transport
        self._deadline = asyncio.get_running_loop().call_later(HANDSHAKE_SECONDS, self.abort)
        self._connection.accepted(transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        # A memory BIO never shrinks, so only a connection that closes after its request reads more at once.
        return READ_BUFFER if self._connection.large else READ_BUFFER[:BUFFER_BYTES]

    def buffer_updated(self, nbytes: int) -> None:
        self._incoming.write(READ_BUFFER[:nbytes])
        try:
            if not self._established:
                self._shake_hands(nbytes)
            while (self._incoming.pending or self._tls.pending()) and not self.is_closing():
                if data := self._tls.read(BUFFER_BYTES):
                    self._connection.data_received(data)
                else:
                    self.close()
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            self._flush()  # the alert
            self.abort()
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        if self._established:
            self._connection.connection_lost(exc)
        else:
            self._connection.connections.remove(self._connection)

    def pause_writing(self) -> None:
        if self._established:
            self._connection.pause_writing()

    def resume_writing(self) -> None:
        if self._established:
            self._connection.resume_writing()

    # As a transport

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self.is_closing():
            self._tls.write(data)
            self._flush()

    def close(self) -> None:
        if not self.is_closing():
            with suppress(ssl.SSLError):  # it would go on to wait for the caller's own close_notify
                self._tls.unwrap()
            self._flush()
            self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_protocol(self) -> Connection:
        return self._connection

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._tls.context if name == "sslcontext" else self._socket.get_extra_info(name, default)

    def _shake_hands(self, received: int) -> None:
        connections = self._connection.connections
        connections.hold(self._connection, received)
        self._tls.do_handshake()
        connections.release(self._connection)
        self._deadline.cancel()
        self._established = True
        self._connection.start(self)

    def _flush(self) -> None:
        if self._outgoing.pending and not self.is_closing():
            self._socket.write(self._outgoing.read())
