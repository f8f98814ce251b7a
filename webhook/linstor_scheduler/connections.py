"""Callers' connections, and the limits that keep the memory which they hold bounded.

Small requests share a budget. Large ones take turns, so that they neither add up nor hold up the small ones.
When room runs out the oldest holder is dropped, not the newcomer: otherwise stalled callers would lock out all others.
"""

import asyncio
import logging
import math
import time
from typing import cast

from prometheus_client import Counter

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 1024
SHARED_BYTES = 32 * 2**20
BUFFER_BYTES = 16 * 2**10  # for each of a connection's buffers; asyncio's 256 KiB would make 900 idle ones 225 MiB
READ_BUFFER = memoryview(bytearray(256 * 2**10))  # one for all connections, as each empties it at once
# While others wait, the caller whose turn it is must keep up this rate, and may fall this far behind it.
SLOWEST_BYTES_PER_SECOND, GRACE_SECONDS = 2 * 2**20, 1.0

DROPPED = Counter("linstor_scheduler_dropped_connections", "Connections closed to make room", ["reason"])


class Connections:
    def __init__(self) -> None:
        self._open: dict[Connection, None] = {}  # the longest unused first
        self._held: dict[Connection, int] = {}  # bytes, the oldest holder first
        self._total = 0
        self._turn: Connection | None = None
        self._waiting: dict[Connection, asyncio.Future[None]] = {}

    def add(self, connection: "Connection") -> None:
        self._open[connection] = None
        if len(self._open) > MAX_CONNECTIONS:
            self._drop(next(it for it in self._open if not it.answering), "too-many")

    def remove(self, connection: "Connection") -> None:
        self._open.pop(connection, None)
        self._total -= self._held.pop(connection, 0)

    def hold(self, connection: "Connection", size: int) -> None:
        """Count memory against the shared budget, unless it is this connection's turn."""
        if connection is self._turn or connection not in self._open:
            return
        self._open[connection] = self._open.pop(connection)
        self._held[connection] = self._held.get(connection, 0) + size
        self._total += size
        while self._total > SHARED_BYTES:
            # There always is one, since the budget is more than a buffer for each connection.
            holders = (it for it, held in self._held.items() if held > BUFFER_BYTES)
            self._drop(min(holders, key=lambda it: it.answering), "memory")

    def release(self, connection: "Connection", keep: int = 0) -> None:
        self._total -= self._held.pop(connection, 0)
        if connection is self._turn:
            self._turn = None
            if self._waiting:
                # The newest goes first: it has the most time left, and is not stuck behind every stalled caller.
                following, called = self._waiting.popitem()
                self._give_turn(following)
                called.set_result(None)
        if keep > 0:
            self.hold(connection, keep)

    async def take_turn(self, connection: "Connection") -> None:
        """Wait until this is the one large request. `release` ends the turn."""
        if self._turn is None:
            self._give_turn(connection)
        if self._turn is connection:
            return
        called = self._waiting[connection] = asyncio.Future()
        try:
            while not called.done():
                if self._turn and not self._turn.answering and self._turn.due < time.monotonic():
                    self._drop(self._turn, "slow")
                await asyncio.wait([called], timeout=GRACE_SECONDS / 4)
        finally:
            self._waiting.pop(connection, None)

    def _give_turn(self, connection: "Connection") -> None:
        self._total -= self._held.pop(connection, 0)
        self._turn, connection.large = connection, True
        connection.due = time.monotonic() + GRACE_SECONDS

    def _drop(self, connection: "Connection", reason: str) -> None:
        if connection in self._open:
            log.warning("Dropped a connection from %s: %s", connection.socket.get_extra_info("peername"), reason)
            DROPPED.labels(reason).inc()
            self.remove(connection)
            connection.socket.abort()


class Connection(asyncio.BufferedProtocol):
    """Stands between a transport and the HTTP server's protocol, and counts the bytes that pass."""

    socket: asyncio.Transport  # below TLS, if there is any

    def __init__(self, connections: Connections, http: asyncio.Protocol) -> None:
        self.unanswered = 0  # bytes received that belong to no answered request
        self.answering = False  # the caller is waiting for us, not we for it
        self.closing = False  # its last answer is decided, so whatever else it sends is thrown away
        self.large = False  # it has had a turn, and so may have large buffers
        self.due = math.inf  # when it counts as slow
        self.connections, self._http = connections, http

    def accepted(self, socket: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, socket)
        self.socket.set_write_buffer_limits(BUFFER_BYTES)
        self.connections.add(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.accepted(transport)
        self.start(transport)

    def start(self, transport: asyncio.BaseTransport) -> None:
        self._http.connection_made(transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return READ_BUFFER[:BUFFER_BYTES]

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(bytes(READ_BUFFER[:nbytes]))

    def data_received(self, data: bytes) -> None:
        if self.closing:
            return
        self.unanswered += len(data)
        self.due = min(self.due + len(data) / SLOWEST_BYTES_PER_SECOND, time.monotonic() + GRACE_SECONDS)
        self.connections.hold(self, len(data))
        self._http.data_received(data)

    def sending(self, size: int) -> None:
        self.answering = False
        self.due = time.monotonic() + GRACE_SECONDS + size / SLOWEST_BYTES_PER_SECOND
        self.connections.hold(self, size)

    def connection_lost(self, error: Exception | None) -> None:
        self.connections.remove(self)
        self._http.connection_lost(error)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()
