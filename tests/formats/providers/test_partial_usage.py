"""A usage says whether its response ended before the provider's last count."""

import pickle
from contextlib import suppress

import pytest

from essessey_rx import *
from essessey_rx.aio import race, tool_rounds
from tests.chat.answers import chat
from tests.helpers import SdkStream, failing, until
from tests.recordings import each_in_any_format


@each_in_any_format
def test_a_whole_response_has_whole_counts_and_a_cut_one_has_not(recording):
    def usage_after(frames):
        turns = []
        with suppress(ProviderError, ConnectionError):
            (frames | recording.reader | blocks() | message() | to_turn(on_turn=turns.append)).result()
        return turns[0].usages

    if not recording.raises and recording.expected["output_tokens"]:
        assert [usage.partial for usage in usage_after(recording.frames)][-1:] == [False]
    if len(recording.frames) > 6 and not recording.raises:
        assert [usage.partial for usage in usage_after(failing(recording.frames[:3], ConnectionError()))] == [True]


@pytest.mark.parametrize("around", [from_chunks, race, lambda source: tool_rounds(lambda _: source, {})])
async def test_a_response_that_is_stopped_before_any_count_has_a_usage(around):
    turns, source = [], SdkStream([chat({"content": "Hi"})[0] | {"model": "m"}])
    run = around(source | openai_chat()) | blocks() | message() | to_turn(on_turn=turns.append)
    await until(lambda: run.turn.text)
    run.dispose()
    await until(lambda: turns)
    assert turns[0].usages == [TokenUsage(model="m", partial=True)]
    assert (turns[0].usage.partial, turns[0].usage.output_tokens) == (True, None)


def test_it_is_stored_only_when_it_is_true():
    usages = [TokenUsage(1, 2), TokenUsage(3, 4, partial=True)]
    turn = (
        [Finish(usage=usage, response=number) for number, usage in enumerate(usages)] | message() | to_turn()
    ).result()
    assert ["partial" in stored for stored in turn.to_dict()["usages"]] == [False, True]
    assert Turn.from_dict(turn.to_dict()).usages == pickle.loads(pickle.dumps(turn)).usages == usages
    assert ["partial" in repr(usage) for usage in usages] == [False, True]
