import asyncio

import pytest
from reactivex import operators as ops

from essessey_rx import blocks, coalesce, message
from essessey_rx.aio import idle_timeout, paced
from essessey_rx.testing import assert_marbles


@pytest.mark.parametrize(
    ("source", "output", "subscription"),
    [
        ("(a b c) - - - - - - |", "a - b - c - - |", "^ ------ !"),
        ("a - - b - - c - - |", "a - - b - - c - - |", "^ -------- !"),
        ("(a b c)", "a - b", "^ - - !"),
        ("a - - #", "a - - #", "^ - - !"),
    ],
    ids=["a burst is spread", "a slow source is not slowed", "unsubscribed in a pause", "a failure passes"],
)
def test_paced(source, output, subscription):
    assert_marbles(paced(0.02), source, output, subscription, tick=0.01, exact=True)


@pytest.mark.parametrize(
    ("source", "output", "subscription"),
    [
        ("a - b - c |", "a - b - c |", "^ ---- !"),
        ("a b - - - c", "a b - - #", "^ --- !"),
        ("-", "- - - #", "^ -- !"),
        ("a", "a", "^ !"),
    ],
    ids=["each item starts the wait anew", "a quiet source", "no first item", "unsubscribed while it waits"],
)
def test_idle_timeout(source, output, subscription):
    assert_marbles(idle_timeout(30), source, output, subscription, raises=TimeoutError, tick=10, exact=True)


def test_idle_timeout_does_not_count_a_slow_reader():
    async def slow(chunks):
        async for chunk in chunks:
            yield chunk
            await asyncio.sleep(4)

    assert_marbles(idle_timeout(2) | slow, "a --- b --- |", "a --- b --- |")


def test_a_message_that_times_out_ends_properly():
    assert_marbles(
        idle_timeout(2) | blocks() | message("m"),
        "-        a            - -",
        "(<<:m *) (0<text 0:a) - (0> >># #)",
        raises=TimeoutError,
    )


def test_rx_timers_after_an_async_operator_share_its_clock():
    assert_marbles(paced(2) | ops.delay(1), "(a b)", "- a - b", exact=True)
    assert_marbles(paced(2) | coalesce(3), "(a b c)", "--- ab --- c", exact=True)


def test_rx_timers_before_an_async_operator_share_its_clock():
    assert_marbles(ops.delay(1) | paced(2), "(a b)", "- a - b", exact=True)
    assert_marbles(coalesce(2) | idle_timeout(4), "a b - c", "-- ab -- c --- #", raises=TimeoutError, exact=True)
