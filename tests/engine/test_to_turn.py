"""A run with no sink."""

import pytest

from essessey_rx import *
from tests.helpers import TURN, SdkStream, failing, stream, until


def test_it_gives_the_turn_that_a_sink_would():
    pipeline = [*TURN, Citation("https://example.com"), Finish("end_turn", 7, 3)] | blocks() | message("m")
    run = pipeline | to_turn()
    assert run.done
    assert run.result().to_dict() == (pipeline | to_sink(Publisher(MemorySink()))).result().to_dict()


def test_one_to_turn_serves_many_runs_and_each_numbers_its_own_blocks():
    ending = blocks() | to_turn()
    assert [(words | ending).result().blocks for words in (["a"], ["b"])] == [[Block(0, "text", w)] for w in "ab"]


async def test_an_async_source_is_awaited():
    assert (await (stream(["a", "b"]) | blocks() | to_turn())).text == "ab"


async def test_dispose_closes_the_source_and_keeps_what_was_said():
    source = SdkStream(["a"])
    run = source | blocks() | to_turn()
    await until(lambda: run.turn.text)
    run.dispose()
    turn = await run
    assert (turn.text, turn.error, source.closed) == ("a", "The response was cancelled.", 1)


def test_a_failure_is_raised_and_on_turn_gets_what_came_before_it():
    turns = []
    with pytest.raises(OSError, match="gone"):
        failing(["a"], OSError("gone")) | blocks() | message() | to_turn(on_turn=turns.append)
    assert [(turn.text, type(turn.exception)) for turn in turns] == [("a", OSError)]


def test_chunks_with_no_block_operator_are_refused():
    with pytest.raises(PipelineError, match=r"to_turn\(\)"):
        ["a"] | to_turn()


def test_an_async_on_turn_is_refused():
    async def save(turn): ...

    with pytest.raises(PipelineError, match="never awaited"):
        to_turn(on_turn=save)
