"""A provider from outside the package. The manual's whole examples run in tests/docs."""

import pytest
from pydantic import BaseModel

from essessey_rx import *
from essessey_rx.chat import User, to_messages
from essessey_rx.extend import Provider
from tests.helpers import contents
from tests.providers.items import chat, framed, turn_of


class Words(Provider):
    name = "words"

    def __init__(self):
        self.words = []

    @classmethod
    def recognises(cls, item):
        return "word" in item

    def on_item(self, item):
        if "word" in item:
            self.hold(len(item["word"]["text"]), "The sentence")
            self.words.append(item["word"]["text"])
        if "tool" in item:
            self.send_call(0, {"rich": self.rich}, "a", item["tool"])
            self.keep("seal", b"\xff", call=0)

    def on_done(self):
        self.stop_reason = "end_turn"

    def on_end(self):
        self.send(Text(" ".join(self.words)))


HI, DONE = {"word": {"text": "Hi"}}, Event("message", b"[DONE]")


def test_each_stream_has_its_own_instance_and_gets_plain_values():
    class Word(BaseModel):
        text: str

    class Item(BaseModel):
        word: Word

    operator = Words.operator()
    for items in [HI, HI, DONE], [Item(**HI), HI, DONE], framed([HI, HI, b"[DONE]"]) | decode_sse():
        assert contents(turn_of(items, operator)) == [("text", "Hi Hi")]


def test_a_call_keeps_its_data_and_makes_the_stop_reason():
    turn = turn_of([HI | {"tool": "f"}, DONE], Words.operator(rich=True))
    [seal] = turn.provider_data
    assert (turn.tool_calls[0].input, turn.stop_reason) == ({"rich": True}, "tool_use")
    assert (seal.data, seal.format, seal.block) == ("/w==", "words", 0)


@pytest.mark.parametrize(
    ("items", "error", "says"),
    [
        ([HI], ProviderError, "cut short"),
        ([chat({}), DONE], ProviderError, "no item in the words format"),
        ([HI, {"error": "busy"}], ProviderError, "busy"),
        ([HI, {"word": 5}], ProviderError, "Item 2 .* shape of the words format"),
        ([HI] * 9, LimitError, r"The sentence went past max_held=9.* Words\.operator\(\)"),
        ([b"data"], PipelineError, r"Words\.operator\(\) cannot read bytes"),
    ],
)
def test_the_base_fails_a_bad_stream(items, error, says):
    with pytest.raises(error, match=says):
        list(items | Words.operator(max_held=9))


def test_a_class_that_is_not_complete_says_what_it_lacks():
    with pytest.raises(PipelineError, match="Give it: on_item, recognises"):
        type("Half", (Provider,), {"name": "half"}).operator()
    with pytest.raises(PipelineError, match="write_messages"):
        to_messages([User("Hi")], "words")


def test_a_users_provider_takes_nothing_from_ours():
    type("Greedy", (Words,), {"name": "anthropic", "recognises": classmethod(lambda cls, item: True)})
    assert to_messages([User("Hi")], "anthropic")[0]["role"] == "user"
    assert turn_of([{"type": "ping"}, {"type": "message_stop"}], anthropic_messages()).stop_reason == "end_turn"
