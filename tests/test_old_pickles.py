"""Each stored file was pickled by that release, and holds values from every module that had any."""

import pickle

import pytest

from essessey_rx import *
from essessey_rx.aio import Round
from essessey_rx.chat import User, to_messages
from essessey_rx.resume import ResumeGapError, StoreError, StreamRunningError
from tests.helpers import ROOT

ERRORS = [EssesseyError, PipelineError, ProtocolError, ProviderError, LimitError]
STORE_ERRORS = [ResumeGapError, StoreError, StreamRunningError]


def pickled_by(release):
    return pickle.loads((ROOT / "tests" / "stored" / f"values-{release}.pickle").read_bytes())


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_chunks_events_and_turns_open_and_still_agree(release):
    old, sink = pickled_by(release), MemorySink()
    assert (old["chunks"] | blocks() | message("m") | to_sink(Publisher(sink))).result() == old["turn"]
    assert sink.events == old["sink"].events
    replayed = (old["events"] | to_turn()).result()
    assert (replayed, replayed.usage) == (old["turn"], TokenUsage(input_tokens=3, output_tokens=2))
    assert old["reason"] is StopReason.MAX_TOKENS


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_errors_open_as_the_classes_that_a_program_catches(release):
    old = pickled_by(release)
    assert [type(error) for error in old["errors"][:8]] == ERRORS + STORE_ERRORS
    assert (old["failed"].text, type(old["failed"].exception)) == ("a", ProviderError)


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_round_opens_and_can_be_sent_to_a_provider(release):
    round = pickled_by(release)["round"]
    assert type(round) is Round
    assert [each["content"] for each in to_messages([round], "openai-chat")] == ["t", "r"]


def test_a_chat_opens():
    user, turn = pickled_by("0.2")["chat"].history
    assert (user, turn.text) == (User("Hi"), "Hi")
