"""Reviews at and past the webhook's limits, as bytes, and bare connections to send them on."""

import socket

import orjson

from .storage_objects import pod, review

HEAD = b"POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
LIMIT = 3 * 2**20  # of a request to the API server
DATA = orjson.dumps(pod("data")["spec"]["volumes"][0])
DEFAULTED_CONTAINER = (
    b'{"name":"c%x","image":"a","resources":{},"terminationMessagePath":"/dev/termination-log",'
    b'"terminationMessagePolicy":"File","imagePullPolicy":"Always"}'
)


def _review(**spec):
    """A review of a pod with the claim `data`, where these fields are given as JSON."""
    return orjson.dumps(review(pod("data") | {"spec": {"volumes": orjson.Fragment(b"[%s]" % DATA)} | _fragments(spec)}))


def _fragments(spec):
    return {key: orjson.Fragment(value) for key, value in spec.items()}


def _numbered(item, count):
    return b",".join(item % number for number in range(count))


def review_with_items(where):
    items = b"{}," * 4_500_000
    if where == "volumes":
        return _review(volumes=b"[%s%s]" % (items, DATA))
    return _review(containers=b'[{"args":[%s{}]}]' % items)


# What 3 MiB become once the API server has defaulted them, and escaped them as Go does.
LARGEST_PODS = {
    "escaped": lambda: _review(containers=b'[{"args":["%s"]}]' % (b"\\u003c" * LIMIT)),
    "escaped in a volume": lambda: _review(
        volumes=b'[{"csi":{"driver":"d","volumeAttributes":{"a":"%s"}}},%s]' % (b"\\u003c" * LIMIT, DATA)
    ),
    "empty arguments": lambda: _review(containers=b'[{"args":[%s""]}]' % (b'"",' * (LIMIT // 2))),
    "containers": lambda: _review(containers=b"[%s]" % _numbered(DEFAULTED_CONTAINER, LIMIT // 29)),
    "volumes": lambda: _review(volumes=b"[%s,%s]" % (_numbered(b'{"name":"%x","emptyDir":{}}', LIMIT // 8), DATA)),
}


def connect(server, tls=True):
    plain = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    return server.tls.wrap_socket(plain, server_hostname="127.0.0.1") if tls else plain
