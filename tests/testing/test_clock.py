import asyncio
import time
from contextvars import ContextVar

import pytest
from aiostream import pipe, stream
from reactivex import operators as ops

from essessey_rx import PipelineError, line_block, stop_on
from essessey_rx.aio import paced
from essessey_rx.testing import assert_marbles, cold


def after(wait):
    async def operator(chunks):
        async for chunk in chunks:
            await wait()
            yield chunk

    return operator


def test_an_async_generator_sleeps_on_virtual_time():
    assert_marbles(after(lambda: asyncio.sleep(7200)), "a b |", "- - a - (b |)", tick=3600)


async def test_an_async_test_calls_it_in_the_same_way_and_keeps_its_context():
    wait = ContextVar("wait")
    wait.set(2)
    assert_marbles(after(lambda: asyncio.sleep(wait.get())), cold("a |"), "- - (a |)")
    with pytest.raises(AssertionError, match="differs at tick 0"):
        assert_marbles(after(lambda: asyncio.sleep(1)), "a", "a")


def test_aiostream_operators_run():
    assert_marbles(pipe.delay(2), cold("a b |", "-- ^ - !"), "- - a b |")
    assert_marbles(stream.merge, {"a": cold("a - c |", "^ -- !"), "b": cold("- b |", "^ - !")}, "a b c |")


def test_times_are_rounded_unless_they_must_be_exact():
    assert_marbles(ops.delay(0.4), "a b |", "a b |")
    with pytest.raises(AssertionError, match=r"The output has a at 0\.4 s, which is between ticks of 1 s"):
        assert_marbles(ops.delay(0.4), "a b |", "a b |", exact=True)
    assert_marbles(ops.delay(0.4), "a b |", "---- a b |", tick=0.1, exact=True)


@pytest.mark.parametrize("tick", [0, -1, 1e-9, float("nan")])
def test_a_tick_that_the_clock_cannot_keep_is_refused(tick):
    with pytest.raises(PipelineError, match="tick must be"):
        assert_marbles(ops.delay(1), "a", "a", tick=tick)


def test_a_timer_may_end_the_output_at_the_tick_where_the_source_is_let_go():
    assert_marbles(ops.timeout(2), "a", "a - #", "^ - !", raises=Exception)
    assert_marbles(ops.delay(2), "a", "-", "^ - !")


def test_the_clock_waits_for_a_thread():
    assert_marbles(after(lambda: asyncio.to_thread(time.sleep, 0.01)), "a b |", "a b |", exact=True)


def test_a_wait_for_a_deadline_ends_though_the_clock_rounds():
    async def a_third():
        loop = asyncio.get_running_loop()
        deadline = loop.time() + 1 / 3
        while loop.time() < deadline:
            await asyncio.sleep(deadline - loop.time())

    assert_marbles(after(a_third), "(a b c)", "- a b c", tick=1 / 3, exact=True)


def test_an_operator_that_never_ends_is_cleaned_up_after_the_test():
    closed = []

    async def for_ever():
        try:
            await asyncio.sleep(float("inf"))
        finally:
            await asyncio.sleep(5)
            closed.append(True)

    assert_marbles(after(for_ever), "a |", "-")
    assert closed == [True]


def test_a_task_that_outlives_the_output_is_caught():
    tasks = []

    async def leak():
        tasks.append(asyncio.create_task(asyncio.Event().wait()))

    with pytest.raises(AssertionError, match="a task is still running"):
        assert_marbles(after(leak), "a |", "a |")


def test_an_error_that_only_the_loop_hears_is_caught():
    async def careless():
        asyncio.get_running_loop().call_later(1, {}.pop, "key")

    with pytest.raises(AssertionError, match="reached the event loop") as caught:
        assert_marbles(after(careless), "a |", "a |")
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_transform_may_run_a_loop_of_its_own():
    shout = line_block(lambda line: asyncio.run(asyncio.sleep(0, line.upper())))
    assert_marbles(shout, "a |", "- (0<text 0:A 0> |)")
    assert_marbles(shout | ops.delay(1.0), "a |", "- - (0<text 0:A 0> |)")
    assert_marbles(ops.map(lambda item: asyncio.run(asyncio.sleep(0, item))), "a |", "a |")


def test_an_async_step_gets_its_loop_though_a_stock_operator_hides_it():
    assert_marbles(lambda source: source.pipe(paced(2), ops.take(2)), "(a b c |)", "a - (b |)")
    assert_marbles(lambda source: source | stop_on(asyncio.get_running_loop().create_future()), "a |", "a |")
    assert_marbles(ops.flat_map(lambda item: [item] * 2 | paced(2)), "a |", "a - (a |)")


def test_the_clock_waits_for_a_blocking_source():
    def blocking():
        time.sleep(0.01)
        yield "x"

    assert_marbles(ops.flat_map(lambda _: blocking() | paced()), "- a", "- x", exact=True)
