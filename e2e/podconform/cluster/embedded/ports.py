"""Loopback ports that no other run can take."""

import socket
import sys

LOOPBACK = "127.0.0.1"


class Ports:
    """Each port stays bound, without listening, until `release`.

    Linux then gives it to nobody else, while a server that sets SO_REUSEADDR (Go's and Python's do) can listen on it.
    """

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def reserve(self) -> int:
        holder = socket.socket()
        self._held.append(holder)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        port = int(holder.getsockname()[1])
        if sys.platform != "linux":
            holder.close()  # macOS would refuse the port to our own server too
        return port

    def release(self) -> None:
        while self._held:
            self._held.pop().close()


def connected(client: socket.socket, address: tuple[str, int], timeout: float | None) -> socket.socket:
    """Connects a socket that someone else made, and closes it if that fails."""
    try:
        client.settimeout(timeout)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.connect(address)
    except OSError:
        client.close()
        raise
    return client


def dial_loopback(port: int, timeout: float | None = None) -> socket.socket:
    return connected(socket.socket(), (LOOPBACK, port), timeout)
