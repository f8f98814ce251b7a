"""The process that holds a pod's network namespace: `pause.py POD_ADDRESS SERVICE_RANGE`.

A socket belongs to the namespace that made it, so this passes sockets out over its standard input: first the listener
that gets every connection to a Service, then a new socket for each byte that it reads.
It runs as a script, once for each pod, so it imports only the standard library.
"""

import fcntl
import os
import socket
import struct
import sys

# Above the ephemeral range. Listening on the Services' own ports would take them from a program that binds `:443`.
_PROXY_PORT = 65321
_SIOCSIFADDR, _SIOCSIFNETMASK = 0x8916, 0x891C
# From linux/netlink.h and linux/netfilter/nf_tables.h, where the attributes' numbers below come from too.
_NETLINK_NETFILTER, _NFTABLES = 12, 10
_BATCH_BEGIN, _BATCH_END, _NEW_TABLE, _NEW_CHAIN, _NEW_RULE = 0x10, 0x11, 0xA00, 0xA03, 0xA06
_REQUEST, _ACK, _CREATE, _NESTED = 0x1, 0x4, 0x400, 0x8000


def _add_to_loopback(label: bytes, address: bytes, prefix_bytes: int) -> None:
    """On the loopback device, the whole subnet becomes local."""
    netmask = (b"\xff" * prefix_bytes).ljust(4, b"\0")
    with socket.socket() as handle:
        for request, value in (_SIOCSIFADDR, address), (_SIOCSIFNETMASK, netmask):
            fcntl.ioctl(handle, request, struct.pack("16sH2x4s16x", label, socket.AF_INET, value))


def _attribute(number: int, value: int | str | bytes | list[bytes]) -> bytes:
    if isinstance(value, list):
        number, value = number | _NESTED, b"".join(value)
    elif isinstance(value, str):
        value = value.encode() + b"\0"
    elif isinstance(value, int):
        value = value.to_bytes(4, "big")
    return struct.pack("HH", 4 + len(value), number) + value + bytes(-len(value) % 4)


def _message(kind: int, flags: int, *attributes: bytes) -> bytes:
    body = struct.pack("!BBH", socket.AF_INET, 0, _NFTABLES) + b"".join(attributes)
    return struct.pack("IHHII", 16 + len(body), kind, _REQUEST | flags, 0, 0) + body


def _expression(name: str, *arguments: int | list[bytes]) -> bytes:
    data = [_attribute(number, value) for number, value in enumerate(arguments, start=1)]
    return _attribute(1, [_attribute(1, name), _attribute(2, data)])


def _redirect(prefix: bytes) -> None:
    """The nftables rule `ip daddr PREFIX redirect to :PROXY_PORT`, by netlink, as few machines have `nft`."""
    register, ip_header, destination_offset, equal, output_hook = 1, 1, 16, 0, 3
    table, chain = _attribute(1, "pod"), "services"
    hook = _attribute(4, [_attribute(1, output_hook), _attribute(2, 0)])
    rule = [
        _expression("payload", register, ip_header, destination_offset, len(prefix)),
        _expression("cmp", register, equal, [_attribute(1, prefix)]),
        _expression("immediate", register, [_attribute(1, _PROXY_PORT.to_bytes(2, "big"))]),
        _expression("redir", register),
    ]
    batch = [
        _message(_BATCH_BEGIN, 0),
        _message(_NEW_TABLE, _CREATE, table),
        _message(_NEW_CHAIN, _CREATE, table, _attribute(3, chain), hook, _attribute(7, "nat")),
        _message(_NEW_RULE, _CREATE | _ACK, table, _attribute(2, chain), _attribute(4, rule)),
        _message(_BATCH_END, 0),
    ]
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER) as kernel:
        kernel.send(b"".join(batch))
        (code,) = struct.unpack_from("i", kernel.recv(4096), 16)
    if code:
        raise OSError(f"the kernel has no NAT with nftables ({os.strerror(-code)})")


def _main(address: str, service_range: str) -> None:
    network, _, bits = service_range.partition("/")
    prefix = socket.inet_aton(network)[: int(bits) // 8]
    _add_to_loopback(b"lo:pod", socket.inet_aton(address), 4)
    _add_to_loopback(b"lo:services", prefix.ljust(3, b"\0") + b"\1", len(prefix))
    _redirect(prefix)
    stand_in = socket.socket(fileno=0)
    with socket.create_server(("127.0.0.1", _PROXY_PORT), backlog=1024) as listener:
        socket.send_fds(stand_in, [str(os.getpid()).encode()], [listener.fileno()])
    while stand_in.recv(1):
        with socket.socket() as fresh:
            socket.send_fds(stand_in, [b"."], [fresh.fileno()])


if __name__ == "__main__":
    _main(*sys.argv[1:])
