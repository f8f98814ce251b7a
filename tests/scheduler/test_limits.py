"""What the servers refuse, and that callers who hog a limit do not lock others out. Peaks are in `make bench`."""

import asyncio
import contextlib
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linstor_scheduler import bounded_json, serving
from linstor_scheduler.connections import MAX_CONNECTIONS
from linstor_scheduler.kube import client
from linstor_scheduler.kube.config import find_api_server
from support.fake_api import FakeApi
from support.large_reviews import HEAD, LARGEST_PODS, connect, review_with_items
from support.loopback import write_kubeconfig
from support.scheduler_servers import Webhook, until
from support.storage_objects import bound_claim, claim, pod, review

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def webhook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("webhook")
    with FakeApi(bound_claim("data")) as api, Webhook(folder, write_kubeconfig(folder, api.url)) as webhook:
        yield webhook.wait_until_ready()
        assert "Traceback" not in webhook.log


def dropped(webhook, reason):
    return webhook.metric("dropped_connections_total", reason=reason)


@slow
@pytest.mark.parametrize("make", LARGEST_PODS.values(), ids=LARGEST_PODS)
def test_largest_pod_is_routed(webhook, make):
    assert "patch" in webhook.request("POST", "/mutate", body=make()).json()["response"]


@slow
def test_too_much_in_the_fields_that_are_read(webhook):
    for body in (review_with_items("volumes"), json.dumps(review(pod(), resource=[{}] * 500_000))):
        assert webhook.request("POST", "/mutate", body=body).status == 413


@slow
def test_compressed_body_and_long_uid(webhook):
    body = gzip.compress(json.dumps(review(pod("data"))).encode())
    assert webhook.request("POST", "/mutate", body=body, headers={"Content-Encoding": "gzip"}).status == 415
    assert webhook.request("POST", "/mutate", json=review(pod(), uid="x" * 1025)).status == 400


@slow
def test_live_reads_of_one_pod_are_limited(webhook):
    before = webhook.metric("live_reads_total")
    assert webhook.routes(pod(*(f"Impossible-{n}" for n in range(1500)), "data"))
    assert webhook.metric("live_reads_total") == before + 1000


@slow
def test_stalled_large_sender_loses_its_turn(webhook):
    before = dropped(webhook, "slow")
    with connect(webhook) as stalled:
        stalled.sendall(HEAD % 2**24 + b" " * (2**24 - 1))
        assert webhook.routes(pod("data"))
        assert dropped(webhook, "slow") == before
        assert webhook.routes(pod("data", annotations={"large": "x" * 2**20}))
        assert dropped(webhook, "slow") == before + 1


@slow
def test_stalled_small_senders_make_room(webhook):
    with contextlib.ExitStack() as held:
        for _ in range(140):
            held.enter_context(connect(webhook)).sendall(HEAD % 2**20 + b" " * 250_000)
        until(lambda: dropped(webhook, "memory"))
        assert webhook.routes(pod("data", annotations={"larger": "x" * 255_000}))


@slow
def test_longest_unused_connection_makes_room(webhook):
    with contextlib.ExitStack() as held:
        first = held.enter_context(connect(webhook))
        try:
            for _ in range(MAX_CONNECTIONS):
                held.enter_context(connect(webhook, tls=False))
        except OSError as error:
            pytest.skip(f"this process cannot open that many connections: {error}")
        assert first.recv(1) == b""
        assert webhook.routes(pod("data"))


@slow
def test_answered_requests_leave_nothing_counted(webhook):
    """Otherwise the API server's kept-alive connection would be closed sooner or later."""
    body = json.dumps(review(pod("data"))).encode()
    with connect(webhook) as connection:
        for _ in range(300):
            connection.sendall(HEAD % len(body) + body)
            reply = connection.recv(4096)
            while not reply.endswith(b"}}"):
                reply += connection.recv(4096) or pytest.fail("closed")
            assert b"close" not in reply


def test_heavy_objects_are_listed_in_smaller_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "PAGE_BYTES", 10_000)
    claims = [claim(f"c{n}", annotations={"note": "x" * 1000}) for n in range(20)]

    async def sizes(server):
        async with contextlib.aclosing(client.Client(server)) as reader:
            return [len(page["items"]) async for page in reader.pages(client.CLAIMS)]

    with FakeApi(claims) as api:
        server = find_api_server({"KUBECONFIG": str(write_kubeconfig(tmp_path, api.url))})
        assert asyncio.run(sizes(server)) == [7, 7, 6]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text('\\"{[,:a'), min_size=1), st.integers(1, 9))
def test_marks_in_strings_cost_no_more_than_letters(strings, step):
    data = json.dumps(strings).encode()
    plain = json.dumps(["a" * (len(json.dumps(it)) - 2) for it in strings]).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bounded_json, "_STEP", step)
        patch.setattr(bounded_json, "SHORT_BYTES", 0)
        assert bounded_json.parsed_size(data) == bounded_json.parsed_size(plain) > 3 * len(data)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text('\\"{[,:aé', max_size=200))
def test_the_quick_estimate_of_a_short_body_is_never_the_lower_one(text):
    quick = bounded_json.parsed_size(text.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bounded_json, "SHORT_BYTES", -1)
        assert quick >= bounded_json.parsed_size(text.encode())


@pytest.mark.parametrize("mark", [b"{", b"[", b",", b":"])
def test_a_short_body_never_waits_for_a_turn_since_it_may_have_no_time_limit(mark):
    assert bounded_json.parsed_size(mark * bounded_json.SHORT_BYTES) <= serving.LARGE_PARSED_BYTES
